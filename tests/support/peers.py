"""An OpenID provider for tests, which is `oidc-provider-mock`, and the sign-in file that names it and an EHR.

`python -m tests.support.peers` serves the provider on port 9400.
"""

import os
import threading
import time
import warnings

import flask
import httpx
import jwt
from authlib.integrations.flask_oauth2 import AuthorizationServer
from authlib.integrations.flask_oauth2.requests import FlaskOAuth2Request
from joserfc.jwk import RSAKey
from werkzeug.serving import make_server

with warnings.catch_warnings(record=True):  # it uses parts of Authlib that are deprecated
    import oidc_provider_mock
    from oidc_provider_mock._app import OpenIDCode, _user_claims_for_scope, storage

# The mock, as of 0.3.4, was written for an older Authlib. These lines move it to the present hooks, on classes that
# Nearcase does not use. Its own views still need what Authlib 1.11 will remove, so the `dev` extra stays below that.
FlaskOAuth2Request.redirect_uri = property(lambda request: request.payload.redirect_uri)
FlaskOAuth2Request.data = property(lambda request: request.payload.data)
OpenIDCode.get_client_claims = lambda grant, _: {"iss": grant.get_jwt_config(None)["iss"]}
OpenIDCode.generate_user_info = lambda _, user, scope, claims: _user_claims_for_scope(user, scope)
AuthorizationServer.resolve_jwks = lambda _: RSAKey.import_key(storage.jwk.as_dict(is_private=True))

PAGE = {"X-Requested-With": "nearcase"}
GROUPS = {"clinicians": "query", "researchers": "summary", "feeds": "write", "operators": "admin"}


class Provider:
    """Each user is named for their one group, except `outsider`, whose group has no scope."""

    def __init__(self, port=0):
        os.environ["AUTHLIB_INSECURE_TRANSPORT"] = "1"  # the mock is served over plain HTTP
        users = [
            oidc_provider_mock.User(sub=f"id-{name}", claims={"preferred_username": name, "groups": ["staff", name]})
            for name in (*GROUPS, "outsider")
        ]
        self.app = oidc_provider_mock.app(require_nonce=True, user_claims=users)
        self.asked, self.down, self.awake = [], False, threading.Event()
        self.awake.set()
        self.server = make_server("127.0.0.1", port, self._serve, threaded=True)
        self.url = f"http://localhost:{self.server.server_port}"
        with self.app.test_request_context():
            self.app.preprocess_request()
            self.storage = flask.g.oidc_provider_mock_storage

    def _serve(self, environ, start_response):
        self.asked.append(environ["PATH_INFO"])
        self.awake.wait()
        return (flask.Response(status=502) if self.down else self.app)(environ, start_response)

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.awake.set()
        self.server.shutdown()

    def rotate(self):
        self.storage.jwk = type(self.storage.jwk).generate_key(is_private=True)

    def access_token(self, audience, name="clinicians", **changes):
        """The mock's own access tokens are opaque, so this signs one with its key. None leaves a claim out."""
        jwk, now = self.storage.jwk.as_dict(is_private=True), int(time.time())
        claims = {"iss": self.url, "sub": f"id-{name}", "aud": audience, "iat": now, "exp": now + 300}
        claims |= {"preferred_username": name, "groups": [name], **changes}
        given = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(given, self.storage.jwk.get_private_key(), "RS256", {"kid": jwk["kid"]})


def write_config(folder, base_url, provider=None, ehr=None, *, in_provider="", in_ehr="", limits=""):
    lines = [f'base_url = "{base_url}"', "[limits]", limits, "[groups]"]
    lines += [f'{group} = ["{scope}"]' for group, scope in GROUPS.items()]
    if provider:
        lines += [
            "[provider]",
            f'issuer = "{provider.url}"',
            'client_id = "nearcase"',
            'client_secret = "s"',
            in_provider,
        ]
    if ehr:
        lines += ["[[ehrs]]", f'iss = "{ehr.iss}"', 'client_id = "nearcase"', in_ehr]
    (path := folder / "sign-in.toml").write_text("\n".join(lines))
    return path


def callback_url(http, start, **form):
    """Goes from Nearcase to the provider or EHR as a browser would, and gives the address that it is sent back to."""
    there = http.get(start).headers["location"]
    return httpx.request("POST" if form else "GET", there, data=form, trust_env=False).headers["location"]


def sign_in(http, name):
    """Gives the fragment with which the page is opened."""
    return http.get(callback_url(http, "/sign-in", sub=f"id-{name}")).headers["location"].partition("#")[2]


def launch(http, ehr, patient, encounter=None):
    return http.get(callback_url(http, ehr.launch_url(patient, encounter))).headers["location"].partition("#")[2]


if __name__ == "__main__":
    Provider(9400).server.serve_forever()
