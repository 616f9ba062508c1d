"""Answers each case on standard input as the Python package would."""

import json
import sys

from artifactd import _ed25519, _signing

for line in sys.stdin:
    case = json.loads(line)
    seed, message = bytes.fromhex(case["seed"]), _signing.entry_message(case["entry"])
    public = _ed25519.public_key(seed)
    answer = {
        "key": _signing.format_key(public),
        "message": message.hex(),
        "signature": _ed25519.sign(seed, public, message).hex(),
        "accepts": [
            _ed25519.verify(bytes.fromhex(key), message, bytes.fromhex(signature))
            for key, signature in case["attempts"]
        ],
    }
    print(json.dumps(answer))
