"""Writes the tables beside it. It needs the packages pyarrow and datasets."""

import datetime
import gzip
import shutil
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq

HERE = Path(__file__).parent


def chats() -> pa.Table:
    call = {"name": "add", "arguments": {"a": 1, "b": 2.0}}
    return pa.table(
        {
            "id": [1, 2, None],
            "messages": [
                [{"role": "user", "content": 'é "q"\r\n\\'}, {"role": "assistant", "content": ""}],
                [{"role": "assistant", "content": None, "tool_calls": [call]}],
                [],
            ],
            "image": [{"bytes": b"\xff\x00", "path": "a.png"}] * 3,
            "embedding": [[0.5, 1.5]] * 3,
            "score": [0.25, float("nan"), float("-inf")],
            "kept": [True, False, None],
            "source": pa.array(["x", "y", "x"]).dictionary_encode(),
            "day": [datetime.date(2024, 2, 29), None, None],
            "tags": pa.array([[("k", "v")], [], None], pa.map_(pa.string(), pa.string())),
            "extra": pa.array(['{"a":\n[1]}', "{not json", None], pa.json_()),
            "note": pa.array(["large", None, ""], pa.large_string()),
        }
    )


def main() -> None:
    table = chats()
    pq.write_table(table, HERE / "chats.parquet", row_group_size=2)
    with pa.ipc.new_stream(HERE / "chats.arrow", table.schema) as stream:
        stream.write_table(table, max_chunksize=2)
    compressed = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_file(HERE / "chats.feather", table.schema, options=compressed) as file:
        file.write_table(table, max_chunksize=2)

    # Older writers do not mark their strings as UTF-8.
    pairs = pa.table({"question": [b"q1", b"q2", b"q3"], "answer": ["lamp", "oil", None]})
    pq.write_table(
        pairs,
        HERE / "pairs.parquet",
        compression="none",
        write_statistics=False,
        write_page_checksum=True,
    )
    (HERE / "texts.csv.gz").write_bytes(gzip.compress(b'id,text\n1,"a, b"\n', mtime=0))

    shutil.rmtree(HERE / "saved", ignore_errors=True)
    splits = {"train": ["a", "b", "c"], "validation": ["held out"]}
    datasets.DatasetDict(
        {name: datasets.Dataset.from_dict({"text": texts}) for name, texts in splits.items()}
    ).save_to_disk(HERE / "saved", num_shards={"train": 2, "validation": 1})


if __name__ == "__main__":
    main()
