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
        ("API_TOKEN_PROD={}", "9f8e7d6c5b4a39281706f5e4d3c2b1a0"),
        ("STRIPE_KEY={}", RANDOM),
        ("DB_PASSWORD={}\nA=1", "a;b,c&d.e"),
        ('{{"password": "{}"}}', "it's \\\"x1"),
        ("passphrase: {}\nport: 1", "purple horse battery staple"),
        ("Server=db;Password={};Encrypt=yes", "purple horse"),
        ("Here is the password:\n{}\n", "hunter22"),
        ("İİİ password: {}", "123456"),
        ("my PIN is {}.", "4821"),
        ("log in with password {} please", "hunter22"),
        ("the API key is {}", RANDOM),
        ("Ocp-Apim-Subscription-Key: {}", RANDOM),
        ("Authorization: Basic {}", "YTpi/w=="),
        ("Authorization: Token {}", RANDOM),
        ("Cookie: theme=dark; sid={}; lang=en", RANDOM),
        ("git clone https://{}@example.com/a.git", RANDOM),
        ("https://a.example/b?sv=2024&sig={}&sp=r", f"{RANDOM}%3D"),
        ("AccountName=a;AccountKey={};EndpointSuffix=b", f"{RANDOM}+/=="),
        ('{{"auths": {{"hub": {{"auth": "{}"}}}}}}', RANDOM),
        ("//registry.example/:_authToken={}", RANDOM),
        ("try {}", f"dckr_pat_{RANDOM}"),
        ("deploy --token {} now", RANDOM),
        ("postgresql://app:{}@db/shop", "ab/Zk93+mq7Lp2xw="),
        ('"postgres:\\/\\/app:{}@db"', "hunter22"),
        ("/login?next=%2Fa%3Ft%3D{}", f"ghp_{RANDOM}"),
        ("password:\xa0{}", "hunter22"),
        ("a\n{}\nb", f"-----BEGIN RSA PRIVATE KEY-----\n{RANDOM}\nab==\n-----END RSA PRIVATE KEY-----"),
        ("cut short: {}", f"-----BEGIN PRIVATE KEY-----\\n{RANDOM}\\n{RANDOM}"),
    ],
)
def test_secrets_go_and_their_surroundings_stay(template, secret):
    redacted = template.format("[redacted]")
    assert redact(template.format(secret)) == redacted
    assert redact(redacted) == redacted


# Places where even a plain word is a secret.
PLACES = [
    "password: {}",
    "db:\n  user: app\n  password: {}  # rotate\n  port: 5432",
    "password: |\n  {}\nport: 1",
    "- name: DB_PASSWORD\n  value: {}\n",
    "DB_PASS={}",
    "export PGPASSWORD={} && psql",
    "DB_PASSWORD_REPLICA={}\nPORT=1",
    "JWT_SECRET={}",
    "GITHUB_TOKEN={}",
    "docker run -e MYSQL_ROOT_PASSWORD={} mysql",
    "ENV DB_PASSWORD {}",
    "url: ${{DB_PASSWORD:-{}}}",
    "[client]\npassword = {}\n",
    "spring.datasource.password={}",
    "[db]\npassword = '{}'",
    '{{"user": "sa", "pwd": "{}"}}',
    '{{"name": "API_KEY", "value": "{}"}}',
    '{{"out": "user: a\\npassword: {}\\nport: 1"}}',
    "<password>{}</password>",
    '<wsse:Password Type="text">{}</wsse:Password>',
    "<password><![CDATA[{}]]></password>",
    '<add key="SmtpPassword" value="{}"/>',
    '<property name="db.password">{}</property>',
    "<key>Password</key>\n<string>{}</string>",
    "**Password:** {}",
    "- **Admin password**: `{}`",
    "| Password | {} |",
    "| User | Password | Role |\n|---|---|---|\n| ana | {} | admin |",
    "user,password\nana,{}\n",
    "\ufeffuser;password\r\nana;{}\r\n",
    "id\tuser\tpassword\n1\tana\t{}\n",
    "     1\tuser,password\n     2\tana,{}\n",
    "     1\tuser\tpassword\n     2\tana\t{}\n",
    'name,password,note\n"Doe, Ana",{},"a, b"\n',
    "password,user\n{},ana\n",
    "     1\tpassword\tuser\n     2\t{}\tana\n",
    "| Password | Id |\n|---|---|\n| {} | 7 |",
    "# staging\ndb.example.com:5432:shop:ana:{}\n",
    '{{"out": "# all\\n*:*:*:postgres:{}\\n"}}',
    "echo 'db:25060:shop:ana:{}' >> ~/.pgpass",
    'variable "db_password" {{ default = "{}" }}',
    'variable "api_key" {{\n  type    = string\n  validation {{\n    condition = true\n  }}\n  default = "{}"\n}}',
    '"variable \\"db_password\\" {{\\n  default = \\"{}\\"\\n}}"',
    "Server=db;User Id=sa;Password={};",
    "Driver=x;Uid=sa;Pwd={};Encrypt=yes",
    "jdbc:mysql://db/shop?user=app&password={}&ssl=true",
    "host=db password={} dbname=shop",
    "redis://:{}@cache:6379",
    "app:{}@tcp(db:3306)/shop",
    "login --password {} --verbose",
    "login --db-password={}",
    "mysql -u root -p{} shop",
    "curl -s -u ana:{} https://example.com",
    "sshpass -p '{}' ssh host",
    "docker login -u ana -p {}",
    "redis-cli -h cache -a {} ping",
    "keytool -storepass {}",
    "machine example.com login ana password {}",
    "CREATE USER ana IDENTIFIED BY '{}';",
    "ALTER ROLE ana WITH PASSWORD '{}';",
    "X-Api-Key: {}",
    "define('DB_PASSWORD', '{}');",
    'os.environ["DB_PASSWORD"] = "{}"',
    'password: str = "{}"',
    'source.setPassword("{}");',
    'get(url, auth=("ana", "{}"))',
    "My password is {}.",
    "The password for the staging database is {}, so use that.",
    "I changed the wifi password to {}",
    "user: ana, pass: {}",
    "Use password: {} and tell me what you see",
    "Пароль: {}",
    "我的密码是{}。",
]


@pytest.mark.parametrize("secret", ["opensesame", "hunterTwoTwo", "Zk93mq7Lp2xw", "Tr0ub4dor!3", "mysecretpassword"])
def test_a_password_goes_wherever_it_is_written(secret):
    for place in PLACES:
        assert redact(place.format(secret)) == place.format("[redacted]")
        assert redact(place.format("[redacted]")) == place.format("[redacted]")


@pytest.mark.parametrize(
    "text",
    [
        "commit 3f786850e387550fdab836ed7e6dc881de23001b, id 123e4567-e89b-12d3-a456-426614174000",
        "api_key = os.environ['OPENAI_API_KEY']; token = self.next_token; password: str",
        "connect(password=password, max_tokens=100000, sort_key=column_number_12)",
        "PASSWORD=${DB_PASSWORD} api_key=<your key> PASSWORD=$DB_PASSWORD2",
        "My password is wrong, and the secret is patience. Basic internationalization is a task-based-approach.",
        "https://example.com:8080/@user and pip install sk-learn-compatible-models",
        'max_tokens: 4096\ntoken: str\npassword = request.form["password"]\ntoken = "identifier"',
        "interface Login {\n  password: string;\n  secret: SecretStr\n  apiKey?: string\n}",
        "login({ user, password: input, apiKey: config.apiKey })\nsave({\n  password: hashed,\n})",
        "    password = candidate\n    self.password = password\n    password = await ask()\nif password == other:",
        "    12→JWT_SECRET=\n    13→\nuserPrivateKey: Uint8Array,\n",
        "password_file: /run/secrets/db\nPASSWORD_MIN_LENGTH=12\nPWD=/home/ana\nsecretName: tls-cert",
        'getpass("Password: "); print("password=" + value + "!"); {"password": "Password is required"}',
        "Args:\n    password: The user's password.\n    api_key: Key for the service.\n    secret: Shared between both",
        "The password is stored in a vault. The password is expired. Send the password to Alice. Password: required",
        "--- PASS: TestBase64Encoding (0.01s)\nAll tests pass: 120 of 120. Second pass: cleanup",
        "password: ${{ secrets.DB_PASSWORD }}\napi_key: YOUR_API_KEY\ntoken: {{ token }}\npostgres://a:${PW}@db/x",
        "mysql -u root -p shop; docker run -p 80:80 -u 1000:1000 app; login --password-stdin; --password PASSWORD",
        "| Name | Password | Role |\n|---|---|---|\n| ana | required | admin |\n\n| `password` | string | The key |",
        f"cache_key: {RANDOM}\npublic_key: {RANDOM}\nauthor: {RANDOM}\ntoken_id: {RANDOM}",
        "redis://cache:6379/0?client=ana@example.com\n\tuser\tpassword\n\tname\tstring\n",
        'variable "db_password" {\n  type = string\n}\nvariable "region" {\n  default = "eu-west-1"\n}',
        'variable "password_length" { default = "sixteen" }\nvariable "db_password" { default = "" }',
        "app.py:1200:key:value:other\nroot:x:0:0:root:/root:/bin/bash\narn:aws:logs:*:*:log-group:shop\n",
        "fe80:0:0:db8:5432:ab:cd:ef01\nhostname:port:database:username:password\ndb:5432:shop:ana:$PGPASSWORD",
        "password,required\ntimeout,thirty\n\nconnect(\n    password,user,\n    options,extra,\n)",
        "Authorization: Bearer $TOKEN, or Authorization: Bearer token; http://localhost:3000?to=a@example.com",
    ],
)
def test_ordinary_text_and_code_stay(text):
    assert redact(text) == text


@pytest.mark.parametrize("escape", ["\x1b", "\\u001b", "\\x1b", "\\033"])
@pytest.mark.parametrize(("on", "off"), [("[32m", "[0m"), ("[38:5:2m", "(B")])
def test_colours_do_not_hide_a_secret(escape, on, off):
    green, plain = escape + on, escape + off
    assert redact(f"use {green}ghp_{RANDOM}{plain} now") == f"use {green}[redacted]{plain} now"
    assert RANDOM not in redact(f"{green}DB_PASS{plain}={green}{RANDOM}{plain}")


@pytest.mark.parametrize(
    "line",
    [
        "-{}\n",
        "> {}\n",
        "# {}\n",
        '  "{}\\n" +\n',
        "id.pem:12:{}\n",
        "web-1  | {}\n",
        "{}\\\\n",
        "{}<br>",
        "{}%0A",
    ],
)
def test_a_private_key_goes_whatever_stands_between_its_lines(line):
    body = [RANDOM * 2, f"{RANDOM[:30]}\\/{RANDOM}+", "Qm9keQ=="]
    key = ["-----BEGIN RSA PRIVATE KEY-----", *body, "-----END RSA PRIVATE KEY-----"]
    assert redact("".join(map(line.format, [*key, "after"]))) == line.format("[redacted]") + line.format("after")
