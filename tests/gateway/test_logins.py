"""The gateway's own token, four vendors' tokens, and the MCP SDK's own login."""

import asyncio
import base64
import json
import ssl
import stat
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx2
import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth, ClientCredentialsAuth

import liop
from liop_cli.main import main
from liop_gateway import OAuth
from liop_simulator.https import Reply, serve
from tests.support.gateway import (
    call_echo,
    free_port,
    gateway_command,
    http_client,
    mcp_client,
    post,
    serving,
)
from tests.support.issuer import ALL_SCOPES, AUDIENCE, Issuer
from tests.support.vendors import API, NAMES, PUBLIC_URL, SCOPES
from tests.support.wasm import printing

WASM = printing(b'{"count": 1}')
CALL = {"payload": base64.b64encode(WASM).decode()}
METADATA = "/.well-known/oauth-protected-resource/mcp"
POLICY = """
[dataset]
name = "d"
[columns]
a = { type = "integer" }
[tools.t]
mode = "screened"
[issuers.corp]
issuer = "https://login.example"
jwks_uri = "https://login.example/jwks"
"""


def trusting(ca):
    context = ssl.create_default_context(cafile=ca.file)
    return lambda: httpx2.AsyncClient(verify=context, trust_env=False)


# ---- The gateway's own token


async def test_with_no_flags_only_the_holder_of_the_printed_token_can_spend(node):
    call = {"name": "open", "arguments": CALL}
    with liop.Client(node.profile) as own, gateway_command("--profile", node.profile) as started:
        printed, process = started
        url, _, token = printed.partition("?token=")
        before = own.remaining()
        for address, given in ((url, None), (url, token[:-1]), (f"{url}?token=%C3%A9", None)):
            assert (await post(address, "tools/call", call, token=given)).status_code == 401
        assert own.remaining() == before
        async with Client(printed) as by_url, mcp_client(url, token) as by_header:
            for client in (by_url, by_header):
                assert not (await client.call_tool("open", CALL)).is_error
        process.terminate()
        assert token not in process.stderr.read()


async def test_a_token_is_new_at_each_start_unless_a_file_keeps_it(tmp_path):
    async with serving() as one, serving() as other:
        borrowed = one.partition("=")[2]
        assert (await call_echo(other.partition("?")[0], token=borrowed)).status_code == 401
    file, tokens = tmp_path / "gateway.token", set()
    for _ in range(2):
        async with serving(token_file=file) as url:
            tokens.add(file.read_text().strip())
            assert (await call_echo(url)).status_code == 401
            assert (await call_echo(url, token=min(tokens))).status_code == 200
    assert len(tokens) == 1
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("text", "mode", "reason"),
    [("", 0o600, "at least 32"), ("a,b\n" * 20, 0o600, "not a token"), ("x" * 40, 0o644, "600")],
)
async def test_a_token_file_that_would_protect_nothing_is_refused(tmp_path, text, mode, reason):
    file = tmp_path / "gateway.token"
    file.write_text(text)
    file.chmod(mode)
    with pytest.raises(liop.InputError, match=reason):
        async with serving(token_file=file):
            pass
    assert file.read_text() == text


# ---- Vendors


def serving_for(vendor, *profiles):
    audience = None if vendor.audience == API else vendor.audience
    oauth = OAuth(vendor.url, audience, ca_file=vendor.ca.file, preset=vendor.preset)
    listen = f"127.0.0.1:{free_port()}"
    return serving(*profiles, oauth=oauth, public_url=PUBLIC_URL, listen=listen), listen


@pytest.mark.parametrize("name", NAMES)
async def test_a_vendors_access_tokens_pass_and_its_id_tokens_never_do(node, vendors, name):
    vendor, user = vendors[name], vendors[name].user()
    own_client = liop.TokenManager(
        *(f"{vendor.base}/token", "app", "secret"),
        resource=API,
        scope=SCOPES,
        ca_file=vendor.ca.file,
        preset=vendor.preset,
    )
    gateway, listen = serving_for(vendor, node.profile)
    url = f"http://{listen}/mcp"
    async with gateway, http_client() as http:
        for credential, subject in (
            ({"token": vendor.sign(user)}, user["sub"]),
            ({"auth": own_client.http_auth()}, "app@clients" if name == "auth0" else "service"),
        ):
            async with mcp_client(url, **credential) as client:
                saved = json.dumps((await client.call_tool("analyze", CALL)).meta["liop/receipt"])
            claims = liop.verify_receipt(liop.Receipt.from_json(saved), node.profile).claims
            assert claims.agent == f"oauth:{name}:{subject}"

        for claims, reason in (
            (vendor.id_token(), "not an access token"),
            (vendor.for_another_api(), "audience"),
        ):
            reply = await post(url, token=vendor.sign(claims))
            assert (reply.status_code, reason in reply.text) == (401, True)
            async with liop.AsyncClient(node.profile, token=vendor.sign(claims)) as direct:
                with pytest.raises(liop.RefusedError, match=reason):
                    await direct.remaining()

        metadata = (await http.get(f"http://{listen}{METADATA}")).json()
        lacking = await post(url, "resources/list", token=vendor.sign(user))
    prefix = f"{API}/" if vendor.preset in ("entra", "cognito") else ""
    assert metadata["resource"] == API
    assert f"{prefix}liop:tools:call" in metadata["scopes_supported"]
    assert f'scope="{prefix}liop:resources:read"' in lacking.headers["www-authenticate"]


async def test_an_entra_users_roles_do_not_widen_what_the_client_was_granted(vendors):
    entra = vendors["entra"]
    token = entra.sign(entra.user() | {"scp": "liop:tools:list", "roles": SCOPES.split()})
    gateway, listen = serving_for(entra)
    async with gateway:
        assert (await call_echo(f"http://{listen}/mcp", token=token)).status_code == 403


@pytest.mark.slow
async def test_each_setting_can_be_given_as_a_flag(issuer):
    flags = ["--issuer", issuer.url, "--issuer-ca", issuer.ca.file, "--audience", "app"]
    flags += ["--token-type", "JWT", "--access-claim", "use=api", "--audience-claim", "cid"]
    flags += ["--scope-claims", "rights", "--scope-prefix", "x.", "--function", "textwrap:dedent"]
    good = {"header": {"typ": "JWT"}, "use": "api", "cid": "app", "rights": ["x.liop:tools:list"]}
    with gateway_command(*flags) as (url, _):
        for changes, status in (
            ({}, 200),
            ({"use": "login"}, 401),
            ({"header": {"typ": "logout+jwt"}}, 401),
            ({"cid": None, "aud": "app"}, 401),
            ({"rights": ["liop:tools:list"]}, 403),
            ({"rights": {"x.liop:tools:list": True}}, 403),
        ):
            reply = await post(url, "tools/list", token=issuer.token(**good | changes))
            assert reply.status_code == status


def test_a_profile_asks_for_its_token_as_the_vendor_wants(node, vendors, tmp_path):
    entra, path = vendors["entra"], tmp_path / "entra.toml"
    flags = ["--token-endpoint", f"{entra.base}/token", "--client-id", "app", "--resource", API]
    flags += ["--issuer-preset", "entra", "--from", str(node.profile), "-o", str(path)]
    assert main(["profile", *flags]) == 0
    path.write_text(path.read_text() + f'ca_file = "{entra.ca.file}"\n')
    (tmp_path / "client.secret").write_text("secret")
    with liop.Client(path) as client:
        assert client.run("analyze", WASM).claims.agent == "oauth:entra:service"


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ('token_type = "JWT"', "ID tokens would pass"),
        ('preset = "entra"', "needs an `audience`"),
        ('audience = "a"\npreset = "okta"', "the presets are auth0, cognito, entra, keycloak"),
        ('audience = "a"\npreset = "entra"\naccess_claim = ""', "access_claim"),
    ],
)
def test_settings_that_would_be_unsafe_are_refused(tmp_path, lines, reason):
    (path := tmp_path / "policy.toml").write_text(POLICY + lines)
    with pytest.raises(liop.InputError, match=f"issuers.corp.*{reason}"):
        liop.load_policy(path)


def test_the_gateway_refuses_such_settings_too():
    with pytest.raises(liop.InputError, match="ID tokens would pass"):
        OAuth("https://login.example", token_shape={"token_type": "JWT"})


def test_a_policy_of_version_1_keeps_its_audience_and_its_strictness(tmp_path):
    (path := tmp_path / "policy.toml").write_text(POLICY)
    stored = liop.load_policy(path).issuers["corp"]
    assert (stored.audience, stored.token_type) == ("urn:liop:mesh:api", "at+jwt")
    for newer in ("version = 2" + POLICY, POLICY.replace("[columns]", "[tables.d.columns]")):
        path.write_text(newer)
        with pytest.raises(liop.InputError, match="needs an `audience`"):
            liop.load_policy(path)


# ---- The default audience


async def test_by_default_a_token_works_at_one_gateway_alone(issuer):
    oauth = OAuth(issuer.url, ca_file=issuer.ca.file)
    async with serving(oauth=oauth) as one, serving(oauth=oauth) as other:
        for url, audience, status in ((one, one, 200), (other, one, 401), (one, AUDIENCE, 401)):
            assert (await call_echo(url, token=issuer.token(aud=audience))).status_code == status


class Login(Issuer):
    """It registers any client, and takes the user's consent for granted."""

    def answer(self, request):
        path, _, query = request.path.partition("?")
        status, body = 200, self.key_set()
        if path == "/.well-known/oauth-authorization-server":
            names = ("authorization", "token", "registration")
            body = {f"{name}_endpoint": f"{self.url}/{name}" for name in names}
            body |= {"issuer": self.url, "jwks_uri": f"{self.url}/jwks"}
            body |= {"code_challenge_methods_supported": ["S256"]}
        elif path == "/registration":
            status, body = 201, json.loads(request.body) | {"client_id": "desktop"}
        elif path == "/authorization":
            self.asked = dict(parse_qsl(query))
            back = urlencode({"code": "granted", "state": self.asked["state"]})
            return Reply(302, b"", {"location": f"{self.asked['redirect_uri']}?{back}"})
        elif path == "/token":
            form = dict(parse_qsl(request.body.decode()))
            token = self.token(aud=form["resource"], scope=form.get("scope") or self.asked["scope"])
            body = {"access_token": token, "token_type": "Bearer", "expires_in": 3600}
        return Reply(status, json.dumps(body).encode(), {"content-type": "application/json"})


async def test_the_mcp_sdk_logs_in_knowing_only_the_gateways_url(issuer):
    login, new_client, visits = Login(), trusting(issuer.ca), []

    async def visit(address):
        async with new_client() as browser:
            await browser.get(address, follow_redirects=True)

    async def open_url(address):
        assert urlsplit(address).hostname == "127.0.0.1"
        visits.append(asyncio.create_task(visit(address)))

    with serve(login.answer, issuer.ca.server_context("localhost")) as port:
        login.url = f"https://localhost:{port}"
        async with serving(oauth=OAuth(login.url, ca_file=issuer.ca.file)) as url:
            as_program = {"client_id": "a", "client_secret": "b", "scopes": ALL_SCOPES.split()}
            for auth in (
                BrowserAuth("test", open_url=open_url, http_client_factory=new_client),
                ClientCredentialsAuth(
                    url, issuer=login.url, http_client_factory=new_client, **as_program
                ),
            ):
                async with Client(url, auth=auth) as client:
                    assert (await client.call_tool("echo", {"text": "hi"})).content[0].text == "hi"
            await asyncio.gather(*visits)
    assert login.asked["resource"] == url
