"""An EHR for a test: it has keys, signs tokens and fills the prefetch from a patient's resources."""

import json
import time
import uuid
from urllib.parse import parse_qsl

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from jwt.algorithms import ECAlgorithm, RSAAlgorithm

ISSUER, BASE = "https://ehr.example.org", "https://hospital.example.org/nearcase"
SIMILAR, NEXT = "/cds-services/similar-patients", "/cds-services/next-diagnoses"
EC_KEY, RSA_KEY = ec.generate_private_key(ec.SECP384R1()), rsa.generate_private_key(65537, 2048)
PUBLIC_KEYS = [
    {**ECAlgorithm.to_jwk(EC_KEY.public_key(), as_dict=True), "kid": "ec"},
    {**RSAAlgorithm.to_jwk(RSA_KEY.public_key(), as_dict=True), "kid": "rsa"},
]


def write_config(folder, keys=PUBLIC_KEYS, top="", issuer=""):
    (folder / "ehr.json").write_text(json.dumps({"keys": keys}))
    path = folder / "cds.toml"
    path.write_text(f'base_url = "{BASE}/"\n{top}\n[[issuers]]\niss = "{ISSUER}"\njwks_file = "ehr.json"\n{issuer}\n')
    return path


def token(path, key=EC_KEY, algorithm="ES384", header=None, **changes):
    """A claim that is changed to None is left out."""
    now = int(time.time())
    claims = {"iss": ISSUER, "aud": BASE + path, "iat": now, "exp": now + 300, "jti": str(uuid.uuid4()), **changes}
    payload = json.dumps({name: value for name, value in claims.items() if value is not None}).encode()
    return jwt.api_jws.encode(payload, key, algorithm, {"kid": "ec"} if header is None else header)


def call(http, path, body, signed=None):
    return http.post(path, json=body, headers={"Authorization": f"Bearer {signed or token(path)}"})


def search(resources, query):
    """The matches of a FHIR search, under the limits of real EHRs. A refusal is a ValueError."""
    kind, _, rest = query.partition("?")
    given = dict(parse_qsl(rest))
    if "_sort" in given or (kind == "Observation" and not given.keys() & {"category", "code"}):
        raise ValueError(query)
    found = [it for it in resources if it["resourceType"] == kind]
    if "category" in given:
        found = [it for it in found if it["category"][0]["coding"][0]["code"] == given["category"]]
    return sorted(found, key=lambda it: it.get("period", {}).get("start", ""))  # oldest first


def searchset(matches, resources, query, **more):
    """A page of matches, with their Medications only if the query asks for them."""
    wanted = {it.get("medicationReference", {}).get("reference") for it in matches if "_include" in query}
    included = [it for it in resources if f"{it['resourceType']}/{it.get('id')}" in wanted]
    entries = [{"resource": it} for it in (*matches, *included)]
    return {"resourceType": "Bundle", "type": "searchset", "entry": entries, **more}


def hook(http, resources, encounter_id=None):
    """Answers each of the discovery's templates, as an EHR would."""
    [patient] = [resource for resource in resources if resource["resourceType"] == "Patient"]

    def fetch(template):
        if template == "Patient/{{context.patientId}}":
            return patient
        if template == "Encounter/{{context.encounterId}}":
            return next((it for it in resources if encounter_id and it.get("id") == encounter_id), None)
        found = search(resources, template)
        return searchset(found, resources, template, total=len(found)) if found else None

    templates = {
        key: it for service in http.get("/cds-services").json()["services"] for key, it in service["prefetch"].items()
    }
    present = {"encounterId": encounter_id} if encounter_id else {}
    return {
        "hook": "patient-view",
        "hookInstance": str(uuid.uuid4()),
        "context": {"userId": "Practitioner/7", "patientId": patient["id"], **present},
        "prefetch": {key: fetch(template) for key, template in templates.items()},
    }


def chart(patient_id="p1", codes=("I50.23", "E11.9")):
    subject = {"reference": f"Patient/{patient_id}"}
    conditions = [
        {
            "resourceType": "Condition",
            "subject": subject,
            "clinicalStatus": {"coding": [{"code": "active"}]},
            "code": {"coding": [{"system": "http://hl7.org/fhir/sid/icd-10-cm", "code": code}]},
        }
        for code in codes
    ]
    visit = {"resourceType": "Encounter", "id": "e1", "subject": subject, "period": {"start": "2024-03-14"}}
    return [
        {"resourceType": "Patient", "id": patient_id, "gender": "female", "birthDate": "1950-01-01"},
        visit,
        *conditions,
    ]
