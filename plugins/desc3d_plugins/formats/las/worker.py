"""LAZ on several threads, in a process of its own: the script of `compression`. It imports only lazrs.

lazrs keeps its threads for good, and a process that is forked after it has used them waits for them for ever.
"""

import sys


def main(library: str, action: str, path: str, offset: str, description: str, size: str, batch: str) -> None:
    """Points pass through the standard streams, `size` bytes in all and `batch` at a time."""
    sys.path.append(library)
    import lazrs

    left, buffer = int(size), bytearray(int(batch))
    with open(path, "rb" if action == "decompress" else "r+b") as file:  # noqa: PTH123  pathlib is slow to import
        file.seek(int(offset))
        if action == "decompress":
            decompressor = lazrs.ParLasZipDecompressor(file, bytes.fromhex(description))
            while left:
                del buffer[left:]
                decompressor.decompress_many(buffer)
                left -= sys.stdout.buffer.write(buffer)
        else:
            compressor = lazrs.ParLasZipCompressor(file, lazrs.LazVlr(bytes.fromhex(description)))
            while points := sys.stdin.buffer.read(len(buffer)):
                compressor.compress_many(points)
            compressor.done()


if __name__ == "__main__":
    main(*sys.argv[1:])
