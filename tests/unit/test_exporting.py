"""What is exported is read by the real libraries, and by replaykit again."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import httpx
import pytest
import vcr
from conftest import Project, refund_policy
from model_server import ModelServer
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
from support_agent import SUPPORT
from trace_samples import ANSWER, CHAT, SAMPLES, saved, steps_of

import replaykit
from replaykit import interop
from replaykit.interop.exporter import export
from replaykit.interop.spans import collector as posting

JSON = {"content-type": "application/json"}

# Steps 2 and 3: a tool that raises, and the HTTP call inside it.
LOOKUP = """
    import httpx

    @replaykit.tool
    def look_up(order):
        httpx.get(f"{os.environ['MOCK_URL']}/orders/{order}")
        raise KeyError(order)

    try:
        look_up("A19")
    except KeyError:
        pass
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("recorded"))
    with ModelServer() as model:
        project.env["MOCK_URL"], model.decide = model.url, refund_policy
        project.record(LOOKUP, SUPPORT)
    return project


def lasting(run):
    """A span has an id, and says nothing of source lines."""
    steps = [step | {"source_id": None, "at": None} for step in steps_of(run)]
    return [step | {"seconds": round(step["seconds"] or 0, 2)} for step in steps], run.outcome, run.output


@pytest.mark.parametrize("out", ["spans.json", "spans.pb"])
def test_a_recording_comes_back_from_otlp_with_the_same_steps(recorded, tmp_path, out):
    export(recorded.load(), tmp_path / out, to="otlp")

    assert {step.kind for step in recorded.load().steps} == {"input", "model", "tool", "http"}
    assert lasting(interop.open_run(tmp_path / out)) == lasting(recorded.load())


@pytest.mark.parametrize("name", ["otlp", "tau_bench", "who_and_when", "vcr"])
def test_an_import_comes_back_from_otlp_with_its_source_ids(tmp_path, name):
    run = interop.open_run(saved(tmp_path, SAMPLES[name]))
    export(run, tmp_path / "spans.json", to="otlp")
    again = interop.open_run(tmp_path / "spans.json")

    assert lasting(again) == lasting(run)
    assert all(step.source_id in (None, again.step(step.n).source_id) for step in run.steps)


def test_the_conventions_attributes_alone_hold_every_model_and_tool_call(recorded, tmp_path):
    def calls(run):
        steps = [step for step in run.steps if step.kind in ("model", "tool")]
        return [(s.name, s.agent, s.error, s.messages or s.request, s.text, s.tool_calls, s.usage) for s in steps]

    export(recorded.load(), tmp_path / "spans.json", to="otlp")
    stripped = (tmp_path / "spans.json").read_text().replace('"key":"replaykit.', '"key":"other.')

    assert calls(interop.open_run(saved(tmp_path, stripped))) == calls(recorded.load())


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posted.append((self.path, self.headers, self.rfile.read(int(self.headers["content-length"]))))
        status, body = self.server.first_answers.pop(0) if self.server.first_answers else self.server.answer
        self.send_response(status)
        self.send_header("retry-after", "3" if status == 429 else "0")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def collector():
    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        server.posted, server.answer, server.url = [], (200, b""), f"http://127.0.0.1:{server.server_port}"
        server.first_answers = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_spans_are_posted_as_protobuf_with_the_standard_headers(recorded, collector):
    env = {"OTEL_EXPORTER_OTLP_HEADERS": "x-team=on%20call", "OTEL_EXPORTER_OTLP_TRACES_HEADERS": None}
    answer = recorded.json("export", "run.jsonl", "--to", "otlp", "-o", collector.url, env=env)
    ((path, headers, body),) = collector.posted
    spans = service.ExportTraceServiceRequest.FromString(body).resource_spans[0].scope_spans[0].spans
    chat = next(span for span in spans if span.name == "chat small")
    attributes = {item.key: item.value.string_value for item in chat.attributes}

    assert (path, headers["x-team"], headers["content-type"]) == ("/v1/traces", "on call", "application/x-protobuf")
    assert (answer["steps"], len(chat.trace_id), len(chat.span_id)) == (8, 16, 8)
    assert next(span.name for span in spans if span.span_id == chat.parent_span_id) == "invoke_agent support"
    assert json.loads(attributes["gen_ai.output.messages"])[0]["parts"][0]["name"] == "issue_refund"


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(posting, "time", SimpleNamespace(sleep=taken.append))
    return taken


def posted_ids(requests):
    batches = (service.ExportTraceServiceRequest.FromString(body) for _, _, body in requests)
    return [span.span_id for batch in batches for span in batch.resource_spans[0].scope_spans[0].spans]


def test_a_large_run_goes_in_requests_that_a_collector_takes(tmp_path, collector):
    talk = [CHAT[1], CHAT[2], CHAT[3] | {"content": "a long page " * 900_000}, CHAT[4]]
    exported = export(saved(tmp_path, talk), collector.url, to="otlp")
    sizes = [len(body) for _, _, body in collector.posted]

    assert sum(sizes) > 20 << 20 > max(sizes)
    assert (len(set(posted_ids(collector.posted))), exported.shortened) == (5, 2)


def test_a_busy_collector_is_tried_again_and_a_refused_batch_is_halved(tmp_path, collector, pauses):
    collector.first_answers = [(503, b""), (429, b""), (413, b"")]
    export(saved(tmp_path, CHAT), collector.url, to="otlp")

    assert pauses == [0.25, 3]
    assert posted_ids(collector.posted[3:]) == posted_ids(collector.posted[:1])
    assert len(collector.posted) == 5


def test_a_collector_that_stays_down_is_an_error_that_says_what_arrived(tmp_path, collector, pauses):
    collector.first_answers, collector.answer = [(413, b""), (200, b"")], (503, b"")

    with pytest.raises(replaykit.ReplaykitError, match=r"(?s)answered 503.*2 spans had arrived"):
        export(saved(tmp_path, CHAT), collector.url, to="otlp")
    assert len(pauses) == 5


def test_a_reply_that_was_cut_off_is_exported_as_such(tmp_path):
    export(saved(tmp_path, [CHAT[1], CHAT[4] | {"stop_reason": "max_tokens"}]), tmp_path / "spans.json", to="otlp")
    spans = json.loads((tmp_path / "spans.json").read_text())["resourceSpans"][0]["scopeSpans"][0]["spans"]
    attributes = {item["key"]: item["value"] for item in spans[-1]["attributes"]}

    assert attributes["gen_ai.response.finish_reasons"] == {"arrayValue": {"values": [{"stringValue": "length"}]}}


def test_a_collector_that_does_not_take_the_spans_is_an_error(recorded, collector, closed_port, pauses):
    partly = service.ExportTraceServiceResponse(partial_success={"rejected_spans": 2}).SerializeToString()
    for collector.answer, reason in (((401, b"no key"), "answered 401: no key"), ((200, partly), "rejected 2 of")):
        with pytest.raises(replaykit.ReplaykitError, match=reason):
            export(recorded.load(), collector.url, to="otlp")
    with pytest.raises(replaykit.ReplaykitError, match=r"Cannot post to http://127\.0\.0\.1"):
        export(recorded.load(), f"http://me:secret@127.0.0.1:{closed_port}", to="otlp")


def test_real_vcrpy_plays_the_export(recorded, tmp_path):
    run = recorded.load()
    exported = export(run, tmp_path / "run.yaml", to="vcr")
    sent = [step for step in run.steps if step.n not in exported.left_out]
    matching = ("method", "uri", "body")
    with (
        vcr.use_cassette(tmp_path / "run.yaml", record_mode="none", match_on=matching) as played,
        httpx.Client() as client,
    ):
        answers = [client.request(s.call.method, s.call.url, content=s.call.body, headers=JSON) for s in sent]

    assert played.all_played
    assert [answer.status_code for answer in answers] == [404, 200, 200, 200]
    assert answers[-1].json()["choices"][0]["message"]["content"] == ANSWER
    assert [s.result for s in interop.open_run(tmp_path / "run.yaml").steps if s.kind == "model"] == [
        step.result for step in sent[1:]
    ]


def test_an_export_overwrites_nothing_and_names_its_formats(recorded):
    run = recorded.load()

    with pytest.raises(replaykit.ReplaykitError, match="it exists"):
        export(run, run.path, to="otlp")
    with pytest.raises(replaykit.ReplaykitError, match="Give otlp or vcr"):
        export(run, "out.csv", to="csv")
    assert recorded.load().complete
