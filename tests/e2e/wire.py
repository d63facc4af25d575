"""The services' messages, through the Python implementation of Protocol Buffers."""

import subprocess
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

from tests.e2e.support import ROOT


@cache
def frame_class() -> Any:
    command = ["protoc", "--descriptor_set_out=/dev/stdout", "messages.proto"]
    described = subprocess.check_output(command, cwd=ROOT / "shared/wire")
    files = descriptor_pb2.FileDescriptorSet.FromString(described).file
    return message_factory.GetMessages(files)["larder.wire.pb.Frame"]


def frame(**fields: object) -> bytes:
    """Such as frame(cancel={"id": 1})."""
    encoded: bytes = frame_class()(**fields).SerializeToString()
    return encoded


def parse(encoded: bytes) -> Any:
    return frame_class().FromString(encoded)
