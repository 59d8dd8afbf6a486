import pytest

from trimtab.policies.redaction import redact

RANDOM = "q7Zp2LmX9vB4nK8sT1wY6cR3dF5gH0jA"


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("use {} from now on", f"sk-ant-api03-{RANDOM}"),
        ('{{"out": "line\\n{}"}}', f"ghp_{RANDOM}"),
        ("my key, {}, is new", f"ttk_{RANDOM}"),
        ("id {}.", "AKIA" + RANDOM[:16].upper()),
        ("cookie {}", f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}"),
        ("curl -H 'Authorization: Bearer {}' x", RANDOM),
        ("postgres://app:{}@db:5432/shop", "p@ss-word"),
        ("AWS_SECRET_ACCESS_KEY={}\nREGION=eu", f"{RANDOM}/+x"),
        ('{{"apiKey": "{}", "n": 1}}', RANDOM),
        ('{{\\"client_secret\\": \\"{}\\"}}', RANDOM),
        ("GET /v1?access_token={}&page=2", RANDOM * 30),
        ("token: none,password={}", "hunter22"),
        ("DB_PASSWORD={}", "swordfish"),
        ("DB_PASSWORD={}", "$ecr3t!pw"),
        ("SECRET_KEY={}", f"/{RANDOM}"),
        ('password = "{}"', "correct horse battery"),
        ("my password is {}", "hunter22"),
        ("deploy --token {} now", RANDOM),
        ("a\n{}\nb", f"-----BEGIN RSA PRIVATE KEY-----\n{RANDOM}\nab==\n-----END RSA PRIVATE KEY-----"),
        ("cut short: {}", f"-----BEGIN PRIVATE KEY-----\\n{RANDOM}\\n{RANDOM}"),
    ],
)
def test_secrets_go_and_their_surroundings_stay(template, secret):
    redacted = template.format("[redacted]")
    assert redact(template.format(secret)) == redacted
    assert redact(redacted) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "commit 3f786850e387550fdab836ed7e6dc881de23001b, id 123e4567-e89b-12d3-a456-426614174000",
        "api_key = os.environ['OPENAI_API_KEY']; token = self.next_token; password: str",
        "connect(password=password, max_tokens=100000, sort_key=column_number_12)",
        "PASSWORD=${DB_PASSWORD} api_key=<your key> PASSWORD=$DB_PASSWORD2",
        "My password is wrong, and the secret is patience. Basic internationalization is a task-based-approach.",
        "https://example.com:8080/@user and pip install sk-learn-compatible-models",
    ],
)
def test_ordinary_text_and_code_stay(text):
    assert redact(text) == text
