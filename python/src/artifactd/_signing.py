"""Signatures of entries. The messages and the text of keys are those of internal/format/signing.

No error repeats what the user gave, since that may be a private key in the wrong place.
"""

from __future__ import annotations

import base64
import codecs
import dataclasses
import hashlib
import json
import logging
import os
import re

from artifactd import _ed25519
from artifactd._client import Document

_PREFIX = "ed25519:"
_MAX_SIGNATURES = 8
_MAX_TRUSTED = 64
_MAX_FILE = 1 << 20
# In PKCS #8, these bytes come before the seed of every Ed25519 key.
_KEY_HEADER = bytes.fromhex("302e020100300506032b657004220420")
_PEM = "-----BEGIN PRIVATE KEY-----([A-Za-z0-9+/\\s]+)-----END PRIVATE KEY-----"
# The store's JSON encoder escapes these in guards.
_ESCAPES = {ord(c): f"\\u{ord(c):04x}" for c in "<>&"}


@dataclasses.dataclass(frozen=True)
class Keys:
    """What a process signs with, and whom it trusts. By default it accepts everything."""

    seed: bytes = dataclasses.field(default=b"", repr=False)
    public: bytes = b""
    trusted: frozenset[str] = frozenset()

    @classmethod
    def from_environment(cls) -> Keys:
        path, listed = os.environ.get("ARTIFACT_SIGN_KEY"), os.environ.get("ARTIFACT_TRUSTED_KEYS")
        if listed == "":
            message = "ARTIFACT_TRUSTED_KEYS is empty, so no signature is checked"
            logging.getLogger("artifactd").warning(message)
        seed = _read_seed(path) if path else b""
        trusted = _parse_trusted(listed) if listed else frozenset()
        return cls(seed, seed and _ed25519.public_key(seed), trusted)

    @property
    def shares_compiles(self) -> bool:
        """False if processes that check as this one does would find its entries unsigned."""
        return bool(self.seed) or not self.trusted

    def sign(self, entry: Document) -> Document:
        """Return the entry with a signature, if there is a key."""
        if not self.seed:
            return entry
        value = _ed25519.sign(self.seed, self.public, entry_message(entry))
        return entry | {"signatures": [{"key": format_key(self.public), "value": value.hex()}]}

    def refusal(self, entry: Document, code: str) -> str:
        """Say why an entry that the store has listed under a code may not be used, or return ""."""
        if not self.trusted:
            return ""
        signatures = (entry.get("signatures") or [])[-_MAX_SIGNATURES:]
        if not signatures:
            return "it is not signed"
        claimed = [signature for signature in signatures if signature["key"] in self.trusted]
        if not claimed:
            return f"it is signed by {signatures[-1]['key']!a:.82}, which is not a trusted key"
        if entry["code"] != code:
            return "it belongs to another code"
        message = entry_message(entry)
        for signature in claimed:
            if re.fullmatch("[0-9a-fA-F]{128}", value := signature["value"]) and _ed25519.verify(
                _key_bytes(signature["key"]), message, bytes.fromhex(value)
            ):
                return ""
        return "it does not match its signature, so it has been changed"


def entry_message(entry: Document) -> bytes:
    """Return the bytes that an entry's signatures are of."""
    target = entry["target"]
    features, edges = target.get("features", ()), entry.get("edges", ())
    fields = ["artifactd entry 1", entry["format"], entry["code"], entry["kind"], entry["backend"]]
    fields += [target["os"], target["arch"], target["abi"], len(features), *features]
    fields.append(json.dumps(entry["guards"], separators=(",", ":")).translate(_ESCAPES))
    fields += [entry["program"]["digest"], entry["program"]["size"]]
    for blobs in (entry.get("libraries", ()), entry.get("constants", ())):
        fields += [len(blobs), *(blob[part] for blob in blobs for part in ("digest", "size"))]
    fields += [len(edges), *(edge[part] for edge in edges for part in ("kind", "to"))]
    fields.append(entry.get("annotation", ""))
    # A surrogate without its pair reaches the store as U+FFFD.
    texts = (str(f).encode("utf-16", "surrogatepass").decode("utf-16", "replace") for f in fields)
    return b"".join(b"%d:%s," % (len(data), data) for data in map(str.encode, texts))


def format_key(public: bytes) -> str:
    return _PREFIX + (public + hashlib.sha256(public).digest()[:4]).hex()


def _key_bytes(text: str) -> bytes:
    return bytes.fromhex(text.removeprefix(_PREFIX))[:32]


def _parse_trusted(listed: str) -> frozenset[str]:
    keys = re.findall("[^,\ufeff\\s]+", listed)
    if not 0 < len(keys) <= _MAX_TRUSTED:
        raise ValueError(
            f"ARTIFACT_TRUSTED_KEYS needs 1 to {_MAX_TRUSTED} keys, and has {len(keys)}"
        )
    for number, key in enumerate(keys, 1):
        if not re.fullmatch(_PREFIX + "[0-9a-f]{72}", key) or format_key(_key_bytes(key)) != key:
            raise ValueError(
                f"key {number} of ARTIFACT_TRUSTED_KEYS is not one that artifactctl key create "
                "prints; copy it again"
            )
    return frozenset(keys)


def _read_seed(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(_MAX_FILE)
    except OSError as error:
        raise ValueError(f"ARTIFACT_SIGN_KEY: cannot read the file: {error.strerror}") from None
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    block = re.search(_PEM, content.decode("utf-16" if is_wide else "utf-8", "replace"), re.ASCII)
    digits = "".join(block[1].split()) if block else ""
    der = base64.b64decode(digits) if len(digits) == 64 else b""
    if not der.startswith(_KEY_HEADER):
        raise ValueError(f"ARTIFACT_SIGN_KEY: {path} holds no Ed25519 private key")
    return der.removeprefix(_KEY_HEADER)
