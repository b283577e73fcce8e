"""Bedrock, Ollama and Gemini's Interactions API through their own SDKs, and the credentials that a fork sends."""

import json
import os
import time
from pathlib import Path

import cloud_agents as agents
import httpx
import in_process
import pytest
from cloud_server import KEY_ID, SECRET, CloudServer, Refused, frame

import replaykit
from replaykit import providers
from replaykit.capture import entropy
from replaykit.engine.plan import Plan

A_DAY = 86400
SETTLED = {"get_status.result": "settled"}


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "OLLAMA_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / name))
    with CloudServer() as server:
        yield server


@pytest.fixture
def profile(cloud):
    """The file with this machine's AWS credentials and region."""
    keys = f"region = eu-west-1\naws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET}\n"
    path = Path(os.environ["AWS_SHARED_CREDENTIALS_FILE"])
    path.write_text(f"[default]\n{keys}[shop]\n{keys}")
    return path


@pytest.fixture
def record(cloud, tmp_path, monkeypatch):
    """Records a function a day ago, so that what it signs by the recorded clock has expired."""

    def record(program):
        in_process.install(program, tmp_path, monkeypatch)
        with monkeypatch.context() as then:
            then.setattr(entropy, "_real_time", lambda: time.clock_gettime(time.CLOCK_REALTIME) - A_DAY)
            then.setattr(cloud, "seconds_behind", A_DAY)
            recorded = in_process.record(program, "run.jsonl")
        for since in (cloud.requests, cloud.stored, cloud.tokens, agents.looked_up):
            since.clear()
        return recorded

    return record


def replay(program, recorded):
    with in_process.InProcessPool(program, recorded, 1) as pool:
        pool.submit(Plan())
        again = pool.collect().cassette
    assert (again.finish.stop, again.finish.error) == (None, recorded.finish.error)
    return again


def whatif(edits=None, expect="confirmed", **options):
    return replaykit.whatif("run.jsonl", edits, expect=expect, samples=1, no_sandbox=True, **options)


@pytest.mark.parametrize(
    ("agent", "streams"),
    [
        *((agent, streams) for agent in ("converse", "anthropic_bedrock", "ollama") for streams in (False, True)),
        *((agent, streams) for agent in ("interactions", "urllib_ollama") for streams in (False, True)),
        ("aiobotocore", True),
    ],
)
def test_a_loop_is_replayed_with_no_credentials_and_forked_with_this_machines(cloud, profile, record, agent, streams):
    def program():
        getattr(agents, agent)(cloud.url, streams)

    recorded = record(program)
    steps = [(step.kind, step.text, step.tokens) for step in recorded.steps[1:]]
    assert steps == [("model", "", 28), ("tool", None, 0), ("model", "Refund complete.", 28)]

    profile.rename(away := profile.with_name("away"))
    assert (replay(program, recorded).output, cloud.requests, agents.looked_up) == ("Refund complete.\n", [], [])
    assert whatif({"4.text": "Refund confirmed."}).verdict == "yes"

    away.rename(profile)
    answer = whatif(SETTLED, model="us.anthropic.other-v1:0", save_to="forks")
    assert (answer.verdict, answer.control.failed, answer.reason) == ("yes", 1, None)
    assert all("anthropic.other" in request.path + request.raw.decode() for request in cloud.requests)
    assert not any(SECRET in Path(path).read_text() for path in ("run.jsonl", *answer.saved))


def test_a_profile_that_the_program_names_is_not_needed_to_replay(cloud, profile, record):
    def program():
        agents.converse(cloud.url, False, profile_name="shop")

    recorded = record(program)
    assert whatif(SETTLED).verdict == "yes"

    profile.unlink()
    assert replay(program, recorded).output == "Refund complete.\n"
    assert "credentials could not be had" in whatif(SETTLED).reason


def test_a_run_that_found_no_credentials_replays_so(cloud, record):
    def program():
        agents.converse(cloud.url, False, region_name="eu-west-1")

    assert "NoCredentialsError" in replay(program, record(program)).finish.error


def test_keys_that_production_had_in_variables_give_way_to_this_machines(cloud, profile, record, monkeypatch):
    with monkeypatch.context() as production:
        production.setenv("AWS_ACCESS_KEY_ID", KEY_ID)
        production.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        record(lambda: agents.converse(cloud.url, False))

    assert whatif(SETTLED).verdict == "yes"
    profile.unlink()
    assert "because this machine has no AWS credentials" in whatif(SETTLED).reason


def test_a_host_that_only_the_cassette_names_is_sent_no_signature(cloud, profile, record, monkeypatch):
    monkeypatch.setenv("BEDROCK_URL", cloud.url)
    record(lambda: agents.converse(os.environ["BEDROCK_URL"], False))
    monkeypatch.delenv("BEDROCK_URL")

    assert "only the cassette names that host" in whatif(SETTLED).reason
    assert [request.headers["authorization"] for request in cloud.requests] == [None, None]


@pytest.mark.parametrize(
    "throttled", [Refused(429, "Too many tokens."), [frame("throttlingException", {"message": "Wait."}, "exception")]]
)
def test_a_fork_waits_out_bedrocks_throttling(cloud, profile, record, throttled):
    record(lambda: agents.converse(cloud.url, True))
    cloud.faults.append(throttled)

    assert (whatif(SETTLED).verdict, len(cloud.requests)) == ("yes", 3)


def test_an_edit_makes_botocore_raise_its_own_error(cloud, profile, record):
    def program():
        client = agents.bedrock_client(cloud.url)
        try:
            client.converse(modelId="m", messages=[{"role": "user", "content": [{"text": "Hi"}]}])
        except client.exceptions.ThrottlingException:
            print("throttled")

    record(program)
    assert whatif(raises={"2": "429"}, expect="throttled").verdict == "yes"


@pytest.mark.parametrize("agent", ["converse", "anthropic_bedrock"])
def test_a_secret_in_a_binary_stream_is_redacted_and_the_stream_still_replays(cloud, profile, record, agent):
    def program():
        getattr(agents, agent)(cloud.url, True)

    cloud.words = "Use sk-madeup0123456789abcdef now."
    recorded = record(program)

    assert recorded.step(4).text == "Use __REDACTED__ now."
    assert replay(program, recorded).output == "Use __REDACTED__ now.\n"


def test_a_call_that_an_earlier_release_stored_as_http_replays_and_is_not_taken_for_a_draw(
    cloud, profile, record, monkeypatch
):
    def program():
        messages = [{"role": "user", "content": [{"text": "Hi"}]}]
        print(len(list(agents.bedrock_client(cloud.url).converse_stream(modelId="m", messages=messages)["stream"])))

    with monkeypatch.context() as earlier:
        earlier.setattr(providers, "detect", lambda *call: None)
        recorded = record(program)

    assert [step.kind for step in recorded.steps] == ["input", "http"]
    profile.unlink()
    assert (replay(program, recorded).output, cloud.requests) == ("8\n", [])
    answer = whatif(from_step=2)
    assert (answer.verdict, answer.drew_nothing) == ("inconclusive", True)
    assert "Record the run again" in answer.reason


def ask_vertex(url, credentials):
    from google.auth.transport.requests import AuthorizedSession

    response = AuthorizedSession(credentials).post(f"{url}/v1/models/m:generateContent", json={"contents": []})
    print(response.json()["candidates"][0]["content"]["parts"][0]["text"])


def user_credentials(url, token=None):
    from google.oauth2.credentials import Credentials

    secrets = {"refresh_token": "made-up-refresh-41", "client_secret": os.environ["CLIENT_SECRET"]}
    return Credentials(token, token_uri=url + "/token", client_id="shop", **secrets)


@pytest.fixture(scope="module")
def private_key():
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()).decode()


@pytest.mark.parametrize("who", ["user", "service account", "user with a cached token"])
def test_only_a_fork_fetches_a_token_and_none_is_written_down(cloud, record, monkeypatch, private_key, who):
    from google.oauth2 import service_account

    monkeypatch.setenv("CLIENT_SECRET", SECRET)
    cloud.tokens += ["made-up-token-cached-01"] if "cached" in who else []

    def program():
        account = {"client_email": "shop@example.com", "token_uri": cloud.url + "/token", "private_key": private_key}
        if who == "service account":
            return ask_vertex(cloud.url, service_account.Credentials.from_service_account_info(account, scopes=["s"]))
        return ask_vertex(cloud.url, user_credentials(cloud.url, *cloud.tokens[:1]))

    recorded = record(program)
    assert (replay(program, recorded).output, cloud.requests) == ("Refund complete.\n", [])

    cloud.words = "Refund confirmed."
    answer = whatif(from_step=recorded.steps[-1].n, save_to="forks")
    assert (answer.verdict, len(cloud.tokens)) == ("yes", 1)
    assert not any(secret in Path(answer.saved[0]).read_text() for secret in ("made-up-token", SECRET))


def test_a_fork_fetches_no_token_for_a_service_that_it_does_not_call(cloud, record):
    def program():
        grant = {"grant_type": "refresh_token", "refresh_token": "made-up-refresh-41", "client_secret": SECRET}
        httpx.post(cloud.url + "/token", data=grant).raise_for_status()
        agents.ollama(cloud.url, False)

    record(program)

    assert (whatif(SETTLED).verdict, cloud.tokens) == ("yes", [])


def test_a_fork_that_lacks_the_secret_for_a_token_says_so(cloud, record, monkeypatch):
    monkeypatch.setenv("CLIENT_SECRET", SECRET)
    record(lambda: ask_vertex(cloud.url, user_credentials(cloud.url)))
    monkeypatch.delenv("CLIENT_SECRET")

    assert "gives a token is not set here" in whatif(from_step=3).reason
    assert not any(request.path == "/token" for request in cloud.requests)


def test_a_confined_fork_signs_its_draws_and_the_simulators_questions(project, cloud, profile, sandboxed):
    project.env = {name: value for name, value in project.env.items() if not name.startswith("AWS_")}
    project.env |= {name: value for name, value in os.environ.items() if name.startswith(("AWS_", "BOTO_"))}
    project.env["BEDROCK_URL"] = cloud.url
    source = Path(agents.__file__).read_text().replace("def get_status", "@replaykit.tool\ndef get_status")
    project.record(source, "converse(os.environ['BEDROCK_URL'], True)")
    other_order = ["--set", '2.result.output.message.content[0].toolUse.input={"order": "B20"}']
    cloud.requests.clear()

    project.cli("whatif", "run.jsonl", *other_order, "--simulate", "get_status", "--samples", 1, status=None)
    answer = project.json("whatif", "run.jsonl", "--set", "3.result=settled", "--expect", "confirmed", "--samples", 1)

    questions = [json.dumps(request.body) for request in cloud.requests if "toolConfig" not in request.body]
    assert "B20" in questions[0]
    assert (answer["verdict"], answer["cost"] > 0, cloud.refusals) == ("yes", True, [])
