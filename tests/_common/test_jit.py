from tfpipe._common.jit import compiled


def test_a_function_with_nowhere_to_be_cached_is_still_compiled():
    names = {}
    exec("def doubled(number): return 2 * number", names)
    doubled = compiled(names["doubled"])
    assert doubled(21) == 42
    assert doubled.signatures
