"""Writes the compressed files beside it. It needs the zstd program."""

import bz2
import gzip
import lzma
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
RECORDS = b'{"text": "the lamp is lit"}\n' * 40


def main() -> None:
    zstd = subprocess.run(["zstd", "--check"], input=RECORDS, capture_output=True, check=True)
    files = {
        "records.gz": gzip.compress(RECORDS, mtime=0),
        "records.zst": zstd.stdout,
        "records.xz": lzma.compress(RECORDS, preset=0),
        "records.bz2": bz2.compress(RECORDS, compresslevel=1),
        "prose.txt.gz": gzip.compress("\ufeffone\r\ntwo é".encode(), mtime=0),
        "array.json.xz": lzma.compress(b'[\n {"text": "a"},\n {"text": "b"}\n]', preset=0),
        "tokens.bin.gz": gzip.compress(b"\1\0\2\0\3\0", mtime=0),
    }
    for name, contents in files.items():
        (HERE / name).write_bytes(contents)


if __name__ == "__main__":
    main()
