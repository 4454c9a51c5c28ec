"""What every part uses: files, validation, the machine, worker processes, progress and JIT compilation."""
