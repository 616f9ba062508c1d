"""Ed25519 as RFC 8032 defines it, on Python's integers, so that the package needs no dependency.

It accepts the same signatures as Go's crypto/ed25519. Signing does not take constant time.
"""

from __future__ import annotations

import functools
import hashlib

_P = 2**255 - 19
_ORDER = 2**252 + 27742317777372353535851937790883648493
_D = -121665 * pow(121666, -1, _P) % _P
_TWO_D = 2 * _D % _P
_BASE = b"\x58" + b"\x66" * 31

# X, Y, Z and T, where x = X/Z, y = Y/Z and xy = T/Z.
_Point = tuple[int, int, int, int]
_ZERO: _Point = (0, 1, 1, 0)


def public_key(seed: bytes) -> bytes:
    return _encode(_sum_of_multiples((_expand(seed)[0], _BASE)))


def sign(seed: bytes, public: bytes, message: bytes) -> bytes:
    """Sign a message. `public` must be the seed's own key, or the signature reveals the seed."""
    secret, prefix = _expand(seed)
    nonce = _hash(prefix, message)
    commitment = _encode(_sum_of_multiples((nonce, _BASE)))
    proof = (nonce + _hash(commitment, public, message) * secret) % _ORDER
    return commitment + proof.to_bytes(32, "little")


def verify(public: bytes, message: bytes, signature: bytes) -> bool:
    commitment, proof = signature[:32], int.from_bytes(signature[32:], "little")
    if len(public) != 32 or len(signature) != 64 or proof >= _ORDER:
        return False
    negated = public[:31] + bytes([public[31] ^ 0x80])
    try:
        point = _sum_of_multiples((proof, _BASE), (_hash(commitment, public, message), negated))
    except ValueError:  # the key is not on the curve
        return False
    return _encode(point) == commitment


def _expand(seed: bytes) -> tuple[int, bytes]:
    digest = hashlib.sha512(seed).digest()
    return int.from_bytes(digest[:32], "little") & (2**254 - 8) | 2**254, digest[32:]


def _hash(*parts: bytes) -> int:
    return int.from_bytes(hashlib.sha512(b"".join(parts)).digest(), "little") % _ORDER


def _add(p: _Point, q: _Point) -> _Point:
    a, b = (p[1] - p[0]) * (q[1] - q[0]) % _P, (p[1] + p[0]) * (q[1] + q[0]) % _P
    c, d = p[3] * q[3] * _TWO_D % _P, 2 * p[2] * q[2] % _P
    e, f, g, h = b - a, d - c, d + c, b + a
    return e * f % _P, g * h % _P, f * g % _P, e * h % _P


def _sum_of_multiples(*terms: tuple[int, bytes]) -> _Point:
    """Add up scalars times encoded points, by Yao's method: it takes no doubling."""
    by_digit = [_ZERO] * 16
    for scalar, point in terms:
        for i, power in enumerate(_powers(point)):
            digit = scalar >> 4 * i & 15
            by_digit[digit] = _add(by_digit[digit], power)
    running = total = _ZERO
    for bucket in reversed(by_digit[1:]):
        running = _add(running, bucket)
        total = _add(total, running)
    return total


@functools.lru_cache(maxsize=128)
def _powers(encoded: bytes) -> list[_Point]:
    """Return a point times each power of 16 below 2**256."""
    powers = [point := _decode(encoded)]
    for _ in range(63):
        for _ in range(4):
            point = _add(point, point)
        powers.append(point)
    return powers


def _encode(point: _Point) -> bytes:
    inverse = pow(point[2], -1, _P)
    x, y = point[0] * inverse % _P, point[1] * inverse % _P
    return (y | (x & 1) << 255).to_bytes(32, "little")


def _decode(encoded: bytes) -> _Point:
    is_odd, y = divmod(int.from_bytes(encoded, "little"), 2**255)
    square = (y * y - 1) * pow(_D * y * y + 1, -1, _P) % _P
    x = pow(square, (_P + 3) // 8, _P)
    if x * x % _P != square:
        x = x * pow(2, (_P - 1) // 4, _P) % _P
    if x * x % _P != square:
        raise ValueError("not a point of the curve")
    if x & 1 != is_odd:
        x = -x % _P
    return x, y % _P, 1, x * y % _P
