"""Make a request fit to leave a fork: the right model, a new seed, no stale state and no stray key."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from urllib.parse import parse_qsl, urlencode, urlsplit

from replaykit import user_code
from replaykit.cassette.cassette import Cassette
from replaykit.cassette.format import dumps
from replaykit.cassette.interaction import Call, Headers, Outcome
from replaykit.cassette.redaction import secrets
from replaykit.cassette.redaction.redactor import PLACEHOLDER, Redactor
from replaykit.engine import jsonpath, undo
from replaykit.engine.plan import Plan
from replaykit.providers import APIS, Api, Json

# Hosts that no stranger can own. Not all of amazonaws.com or azure.com, where anyone can rent a name.
_PROVIDERS = re.compile(
    r"api\.(openai|anthropic)\.com|ollama\.com|login\.microsoftonline\.com"
    r"|(generativelanguage|([a-z\d-]+-)?aiplatform|oauth2|sts)\.googleapis\.com"
    r"|bedrock-(runtime(-fips)?|mantle)\.[a-z]{2}(-[a-z]+)+-\d\.(amazonaws\.com|api\.aws)"
)
_OLLAMAS_PORT = 11434

# Headers that name the account behind a key, such as OpenAI-Organization. Beside another key they are refused.
_ACCOUNT_HEADER = re.compile(
    r"(^|[-_])(account|billing|customer|org|organi[sz]ation|project|subscription|team|tenant|workspace|user(?!-agent))"
    r"(id)?([-_]|$)",
    re.IGNORECASE,
)


class RequestRewriter:
    """Rewrites the requests that a fork really sends."""

    def __init__(self, plan: Plan, cassette: Cassette, local: Mapping[str, str], redactor: Redactor) -> None:
        self.keyless: dict[str, tuple[str, str]] = {}
        """For each host that was sent no working key: why, as a clause, and the remedy."""
        self.plan = plan
        self._cassette = cassette
        self._local = local
        self._redactor = redactor
        self._served: list[tuple[Call, list[str], Outcome]] = []
        self._trusted: dict[tuple[str, bool], bool] = {}

    def remember(self, call: Call, outcome: Outcome) -> None:
        """Note a reply that no server gave in this run, so that no later request refers to it by its id."""
        if type(APIS[call.api or ""]).detach is not Api.detach:  # Or it leaves no history on the server.
            # In pieces, which requests share. Written out, those of a long run would take gigabytes.
            self._served.append((Call(call.kind, call.name, api=call.api), call.pieces, outcome))

    def model_call(self, call: Call, keep_model: bool) -> Call:
        """`keep_model` is for a call whose model an edit chose, which the plan's does not override."""
        api, plan = APIS[call.api or ""], self.plan
        call = undo.undone_call(call, plan.undo) if plan.undo else call
        url, original = self._local_url(call.url), call.request
        request = api.with_seed(api.detach(original, self._earlier), plan.sample)
        if model := None if keep_model else plan.model:
            url, request = api.with_model(url, request, model)
        target = api.rebase(url, plan.model_url) if plan.model_url else url
        added: dict[str, str] = {}
        changes_request = any(edit.part in ("request", "self-check", "reword") for edit in plan.edits)
        if changes_request or plan.ignore or plan.model or self._redactor.has_stand_in(call.body):
            request, added = api.unbind(target, request)
        body = call.body if request is original else dumps(request)
        call = replace(call, name=model or call.name, url=url, body=body, headers=_extended(call.headers, added))
        if plan.model_url:
            call, key = self._without_keys(call), self._local.get("REPLAYKIT_MODEL_KEY")
            return replace(call, url=target, headers=[*call.headers, *(api.key_headers(target, key) if key else ())])
        if not self.is_trusted(call):
            self.note_distrust(call)
            return self._without_keys(call)
        return call

    def http_call(self, call: Call) -> Call | None:
        """None if the call would carry a key to a host that only the cassette names."""
        call = self.at_local_url(call)
        words = [(name, value) for name, value in call.headers if PLACEHOLDER not in value]
        has_key = any(secrets.is_secret_setting(*header) for header in words) or any(
            self._redactor.text(text) != text for text in (call.url, call.body, *(value for _, value in words))
        )
        return None if has_key and not self.is_trusted(call) else call

    def at_local_url(self, call: Call) -> Call:
        return replace(call, url=self._local_url(call.url))

    def is_trusted(self, call: Call, in_results: bool = False) -> bool:
        """Whether it may carry a key. `in_results` distrusts a host that only a recorded result names, too."""
        host, in_results = host_of(call), in_results or call.kind == "model"
        if (host, in_results) not in self._trusted:
            self._trusted[host, in_results] = (
                bool(_PROVIDERS.fullmatch(host))
                or not self._cassette_names(host, in_results)
                or any(_names(text, host) for text in self._local_words())
            )
        return self._trusted[host, in_results]

    def note_distrust(self, call: Call) -> None:
        self.keyless[host_of(call)] = "only the cassette names that host", "trust host"

    def note_unauthorized(self, call: Call, why: str) -> None:
        self.keyless[host_of(call)] = why, "sign in"

    def _earlier(self, reply_id: str) -> tuple[Json, Json] | None:
        for call, pieces, outcome in reversed(self._served):
            if outcome.reply(call).id == reply_id:
                return replace(call, body="".join(pieces)).request, outcome.result(call)
        return None

    def _local_url(self, url: str) -> str:
        """The program was given production's URLs, so that its requests match. It would use its own."""
        for name, recorded in self._cassette.environment.items():
            if recorded and "://" in (base := _as_url(name, recorded)) and self._local.get(name):
                rest = url.removeprefix(base)
                if rest != url and rest[:1] in "/?":
                    return _as_url(name, self._local[name]) + rest
        return url

    def _without_keys(self, call: Call) -> Call:
        url = urlsplit(call.url)
        query = urlencode([pair for pair in parse_qsl(url.query) if not secrets.is_secret_setting(*pair)])
        url = url._replace(netloc=url.netloc.rpartition("@")[2], query=query)
        headers = [
            (name, value)
            for name, value in call.headers
            if not (secrets.is_secret_setting(name, value) or _ACCOUNT_HEADER.search(name))
            and self._redactor.text(value) == value
        ]
        return replace(call, url=url.geturl(), headers=headers, body=self._redactor.request(call.body))

    def _cassette_names(self, host: str, in_results: bool) -> bool:
        given = [value for name, value in self._cassette.environment.items() if value != self._local.get(name)]
        steps = self._cassette.steps
        inputs = jsonpath.scalars([step.result for step in steps if step.kind == "input"])
        given += (str(leaf).strip() for leaf in inputs if type(leaf) in (str, int))
        # A program may build its host from parts, as in f"https://{resource}.openai.azure.com".
        if any(word and (host in word.lower() or (len(word) > 2 and word.lower() in host)) for word in given):
            return True
        return in_results and any(host in dumps(step.result).lower() for step in steps)

    def _local_words(self) -> Iterator[str]:
        yield from self.plan.trusted_args
        yield from (_as_url(name, value) for name, value in self._local.items())
        yield from user_code.user_sources()


def host_of(call: Call) -> str:
    return urlsplit(call.url).netloc.rpartition("@")[2].lower()


def _as_url(name: str, value: str) -> str:
    """Ollama's variable may leave out the scheme and the port."""
    if name == "OLLAMA_HOST" and "://" not in value:
        value = f"http://{value}" if re.search(r":\d+", value) else f"http://{value}:{_OLLAMAS_PORT}"
    return value.rstrip("/")


def _extended(headers: Headers, added: dict[str, str]) -> Headers:
    """Add to headers whose values are lists."""
    for name, word in added.items():
        words = [each.strip() for key, value in headers if key.lower() == name for each in value.split(",")]
        headers = [pair for pair in headers if pair[0].lower() != name]
        headers.append((name, ",".join(dict.fromkeys([*words, word]))))
    return headers


def _names(text: str, host: str) -> bool:
    return any(rest[:1] in "/\"'\n ?" for rest in text.lower().split(f"://{host}")[1:])
