"""Stored 512 px EAST crops, beside the usual recipe of keeping the image and maps as float lists.

python tools/benchmarks/records_crops.py LABELLED_IMAGES [--data-service ADDRESS]

Each image gives one crop, and they are read over and over, so a hundred images are enough.
"""

import argparse
import tempfile
from pathlib import Path

from records_common import compare, rows_of

from tfpipe.frameworks import tf
from tfpipe.records import Records
from tfpipe.tasks.east.dataset import east_dataset
from tfpipe.tasks.generate import DataRequest, generate

BATCH_SIZE = 8
FLOAT_LIST_FILES = 4


def float_list_recipe(crops: Records, folder: Path) -> tf.data.Dataset:
    """Writes the same crops that way, and returns the usual reader for them."""
    paths = [str(folder / f"floats-{number}.tfrecords") for number in range(FLOAT_LIST_FILES)]
    for number, path in enumerate(paths):
        with tf.io.TFRecordWriter(path) as writer:
            for images, maps in east_dataset(crops, 1, shard=(number, len(paths)), tensorflow=False):
                arrays = {"image": images[0], **{name: maps[name][0] for name in ("score", "geometry", "mask")}}
                lists = {name: {"float_list": {"value": array.ravel().tolist()}} for name, array in arrays.items()}
                writer.write(tf.train.Example(features={"feature": lists}).SerializeToString())
    sizes = sum(Path(path).stat().st_size for path in paths) / len(crops), crops.mean_record_bytes
    print("A record is {:,.0f} bytes as float lists and {:,.0f} as tfpipe stores it.".format(*sizes))
    wanted = {name: tf.io.FixedLenFeature(array.shape, tf.float32) for name, array in arrays.items()}
    files = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths)).repeat()
    records = files.interleave(tf.data.TFRecordDataset, num_parallel_calls=tf.data.AUTOTUNE).shuffle(32)
    parsed = records.map(lambda record: tf.io.parse_single_example(record, wanted), tf.data.AUTOTUNE)
    return parsed.batch(BATCH_SIZE).prefetch(tf.data.AUTOTUNE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--data-service", help="the address of a service on this machine, to time as well")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        generate(DataRequest(arguments.source, crops=1), Path(folder, "crops"))
        crops = Records(Path(folder, "crops"))
        readers = {
            "float lists, parse_single_example": float_list_recipe(crops, Path(folder)).take(150),
            "east_dataset, stored maps": east_dataset(crops, BATCH_SIZE, shuffle=True, epochs=None).take(500),
        }
        if arguments.data_service:
            served = east_dataset(crops, BATCH_SIZE, shuffle=True, epochs=None, data_service=arguments.data_service)
            readers["the same, through the service"] = served.take(300)
        compare("Stored crops", {name: rows_of(batches, BATCH_SIZE) for name, batches in readers.items()})


if __name__ == "__main__":
    main()
