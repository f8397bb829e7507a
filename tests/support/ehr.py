"""A stand-in EHR on loopback: SMART App Launch 2, and a FHIR API with the limits of real ones.

`python -m tests.support.ehr NEARCASE_URL BUNDLE...` serves the Bundles' patients on port 9500.
"""

import base64
import hashlib
import html
import json
import secrets
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

import jwt
from jwt.algorithms import RSAAlgorithm

from tests.support.cds import RSA_KEY, search, searchset

CLIENT_ID, PAGE_SIZE = "nearcase", 5


def resources_of(path):
    """A Bundle's resources as a server would hold them, with references by type and id."""
    text = Path(path).read_text()
    for entry in json.loads(text)["entry"]:
        if "fullUrl" in entry:
            text = text.replace(f'"{entry["fullUrl"]}"', '"{resourceType}/{id}"'.format_map(entry["resource"]))
    return [entry["resource"] for entry in json.loads(text)["entry"]]


class Peer:
    """A server that notes every request. `answer` gives the status, the body and any headers."""

    def __init__(self, port=0, host="127.0.0.1"):
        self.asked, peer = [], self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                peer.asked.append(self.path)
                form = dict(parse_qsl(self.rfile.read(int(self.headers.get("content-length", 0))).decode()))
                status, body, *headers = peer.answer(self.path, self.headers, form)
                self.send_response(status)
                kind = "text/html" if isinstance(body, str) else "application/json"
                for name, value in ({"Content-Type": kind} | dict(*headers)).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        self.server.handle_error = lambda *_: None  # a client that has stopped waiting
        self.url = f"http://{host}:{self.server.server_port}"

    def answer(self, path, headers, form):
        return 404, {}

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()


class Ehr(Peer):
    """It is at `localhost` and Nearcase at `127.0.0.1`, so that a browser takes them for different sites."""

    def __init__(self, app_url, charts, port=0):
        super().__init__(port, "localhost")
        self.app_url, self.iss = app_url, f"{self.url}/fhir"
        self.charts = {next(it["id"] for it in chart if it["resourceType"] == "Patient"): chart for chart in charts}
        self.launches, self.codes, self.tokens = {}, {}, {}
        self.claims, self.metadata = {}, {}  # a test's changes to the ID token and to the discovery document
        self.interfere = lambda path: None  # a test's answer in place of the usual one
        self.client_is_known = lambda headers, form: form.get("client_id") == CLIENT_ID

    def launch_url(self, patient, encounter=None):
        self.launches[launch := secrets.token_urlsafe()] = {"patient": patient, "encounter": encounter}
        return f"{self.app_url}/launch?{urlencode({'iss': self.iss, 'launch': launch})}"

    def answer(self, path, headers, form):
        route, _, query = path.partition("?")
        given = dict(parse_qsl(query))
        if instead := self.interfere(path):
            return instead
        if route == "/":
            links = (f'<li><a href="/chart?{urlencode({"patient": it})}">{html.escape(it)}</a>' for it in self.charts)
            return 200, f"<h1>Stand-in EHR</h1><ul>{''.join(links)}</ul>"
        if route == "/chart":
            url = html.escape(self.launch_url(given["patient"], given.get("encounter")))
            return 200, f'<iframe title="Nearcase" src="{url}" style="width: 100%; height: 95vh"></iframe>'
        if route == "/fhir/.well-known/smart-configuration":
            return 200, self.discovery() | self.metadata
        if route == "/keys":
            return 200, {"keys": [RSAAlgorithm.to_jwk(RSA_KEY.public_key(), as_dict=True) | {"kid": "ehr"}]}
        if route == "/authorize":
            return self.authorize(given)
        if route == "/token":
            return self.token(headers, form)
        grant = self.tokens.get(headers.get("authorization", "").removeprefix("Bearer "))
        return self.fhir(path.removeprefix("/fhir/"), given, grant) if grant else (401, {})

    def discovery(self):
        return {
            "issuer": self.url,
            "jwks_uri": f"{self.url}/keys",
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "grant_types_supported": ["authorization_code"],
            "code_challenge_methods_supported": ["S256"],
            "capabilities": ["launch-ehr", "sso-openid-connect", "context-ehr-patient", "permission-v2"],
        }

    def authorize(self, given):
        expected = {"response_type": "code", "client_id": CLIENT_ID, "aud": self.iss, "code_challenge_method": "S256"}
        expected["redirect_uri"] = f"{self.app_url}/launch/callback"
        if not given.items() >= expected.items() or not {"launch", "openid", "fhirUser"} <= set(given["scope"].split()):
            return 400, {"error": "invalid_request"}
        result = {"error": "access_denied"}
        if context := self.launches.pop(given["launch"], None):
            result = {"code": secrets.token_urlsafe()}
            self.codes[result["code"]] = given | context
        return 302, "", {"Location": f"{given['redirect_uri']}?{urlencode(result | {'state': given['state']})}"}

    def token(self, headers, form):
        if not self.client_is_known(headers, form):
            return 401, {"error": "invalid_client"}
        grant = self.codes.pop(form["code"], {})
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode()
        if (grant.get("code_challenge"), grant.get("redirect_uri")) != (challenge.rstrip("="), form["redirect_uri"]):
            return 400, {"error": "invalid_grant"}
        self.tokens[access := secrets.token_urlsafe()] = grant
        now = int(time.time())
        claims = {"iss": self.url, "sub": "7", "aud": CLIENT_ID, "iat": now, "exp": now + 300}
        claims |= {"fhirUser": f"{self.iss}/Practitioner/7", **self.claims}
        context = {name: grant[name] for name in ("patient", "encounter", "scope") if grant[name]}
        signed = jwt.encode(claims, RSA_KEY, "RS256", {"kid": "ehr"})
        return 200, {"access_token": access, "token_type": "Bearer", "expires_in": 3600, "id_token": signed, **context}

    def fhir(self, query, given, grant):
        chart, (kind, _, name) = self.charts[grant["patient"]], query.partition("?")[0].partition("/")
        if not {f"patient/{kind}.rs", f"patient/{kind}.read"} & set(grant["scope"].split()):
            return 403, {}
        if name:
            return next(((200, it) for it in chart if (it["resourceType"], it.get("id")) == (kind, name)), (404, {}))
        if given.get("patient") != grant["patient"]:
            return 403, {}
        try:
            found = search(chart, query)
        except ValueError:
            return 400, {"resourceType": "OperationOutcome", "issue": [{"severity": "error", "code": "required"}]}
        start = int(given.get("page", 0))
        following = f"{self.iss}/{kind}?{urlencode(given | {'page': start + PAGE_SIZE})}"
        links = [{"relation": "next", "url": following}] if start + PAGE_SIZE < len(found) else []
        return 200, searchset(found[start : start + PAGE_SIZE], chart, query, total=len(found), link=links)


if __name__ == "__main__":
    ehr = Ehr(sys.argv[1].rstrip("/"), map(resources_of, sys.argv[2:]), port=9500)
    print(f"Open {ehr.url}", flush=True)
    ehr.server.serve_forever()
