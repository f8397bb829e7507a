"""Public keys in JWK form, and the signature algorithms that each may be used with."""

from typing import Any

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from jwt import PyJWK, PyJWTError
from typing_extensions import TypedDict

from ehr.errors import NearcaseError

# By a key's curve, or else by its type. `none` and HMAC are absent, since anyone who can check those can forge them.
ALGORITHMS = {
    "P-256": ["ES256"],
    "P-384": ["ES384"],
    "P-521": ["ES512"],
    "Ed25519": ["EdDSA"],
    "RSA": ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"],
}
MIN_RSA_BITS = 2048

Keys = dict[tuple[str | None, str], PyJWK]  # by `kid` and `alg`


class KeySet(TypedDict):
    keys: list[dict[str, Any]]


def signing_keys(key_set: KeySet) -> list[dict[str, Any]]:
    return [jwk for jwk in key_set["keys"] if jwk.get("use", "sig") == "sig"]


def verifiers(jwk: dict[str, Any]) -> Keys:
    """One verifier for each algorithm that the key allows. Raises if the key is secret, weak or malformed."""
    kid = str(jwk["kid"]) if "kid" in jwk else None
    if "d" in jwk or "k" in jwk:
        raise NearcaseError("bad_key", f"The key {kid} is a secret. Give only public keys")
    algorithms = [it for it in ALGORITHMS.get(str(jwk.get("crv", jwk.get("kty"))), ()) if jwk.get("alg", it) == it]
    if not algorithms:
        raise NearcaseError("bad_key", f"The key {kid} is of no supported kind: {', '.join(ALGORITHMS)}")
    try:
        keys: Keys = {(kid, algorithm): PyJWK(jwk, algorithm) for algorithm in algorithms}
    except (PyJWTError, TypeError, ValueError):
        raise NearcaseError("bad_key", f"The key {kid} is not a valid JWK") from None
    if isinstance(key := keys[kid, algorithms[0]].key, RSAPublicKey) and key.key_size < MIN_RSA_BITS:
        raise NearcaseError("bad_key", f"The key {kid} has fewer than {MIN_RSA_BITS} bits")
    return keys
