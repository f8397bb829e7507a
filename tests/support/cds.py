"""An EHR for a test: it has keys, signs tokens and fills the prefetch from a patient's resources."""

import json
import time
import uuid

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


def hook(http, resources):
    """Answers each of the discovery's templates, as an EHR would."""
    [patient] = [resource for resource in resources if resource["resourceType"] == "Patient"]

    def fetch(template):
        if template == "Patient/{{context.patientId}}":
            return patient
        found = [{"resource": it} for it in resources if it["resourceType"] == template.partition("?")[0]]
        return {"resourceType": "Bundle", "type": "searchset", "total": len(found), "entry": found} if found else None

    templates = {
        key: it for service in http.get("/cds-services").json()["services"] for key, it in service["prefetch"].items()
    }
    return {
        "hook": "patient-view",
        "hookInstance": str(uuid.uuid4()),
        "context": {"userId": "Practitioner/7", "patientId": patient["id"]},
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
