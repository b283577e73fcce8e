"""One hand-written tool loop for each SDK that `cloud_server` answers. Each takes its URL, and prints its answer."""

import asyncio
import json
import urllib.request

MODEL, QUESTION = "us.amazon.nova-pro-v1:0", "Was A19 refunded?"
SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}}
FUNCTION = {"name": "get_status", "description": "Look up a refund.", "parameters": SCHEMA}
TOOL_CONFIG = {"tools": [{"toolSpec": {"name": "get_status", "inputSchema": {"json": SCHEMA}}}]}
looked_up = []


def get_status(order):
    looked_up.append(order)
    return "pending"


def bedrock_client(url, **options):
    import boto3
    from botocore.config import Config

    config = Config(retries={"total_max_attempts": 1})
    return boto3.Session(**options).client("bedrock-runtime", endpoint_url=url, config=config)


def _converse_block(events):
    text, use = "", {}
    for event in events:
        use |= event.get("contentBlockStart", {}).get("start", {}).get("toolUse", {})
        delta = event.get("contentBlockDelta", {}).get("delta", {})
        text += delta.get("text", "") + delta.get("toolUse", {}).get("input", "")
    return {"toolUse": use | {"input": json.loads(text)}} if use else {"text": text}


def _converse_result(block):
    use = block["toolUse"]
    result = {"toolUseId": use["toolUseId"], "content": [{"text": get_status(**use["input"])}]}
    return [{"role": "assistant", "content": [block]}, {"role": "user", "content": [{"toolResult": result}]}]


def converse(url, streams, **options):
    client, messages = bedrock_client(url, **options), [{"role": "user", "content": [{"text": QUESTION}]}]
    while True:
        asked = {"modelId": MODEL, "messages": messages, "toolConfig": TOOL_CONFIG}
        if streams:
            block = _converse_block(client.converse_stream(**asked)["stream"])
        else:
            block = client.converse(**asked)["output"]["message"]["content"][0]
        if "text" in block:
            return print(block["text"])
        messages += _converse_result(block)


def aiobotocore(url, streams):
    from aiobotocore.session import get_session

    async def loop():
        messages = [{"role": "user", "content": [{"text": QUESTION}]}]
        async with get_session().create_client("bedrock-runtime", endpoint_url=url) as client:
            while True:
                response = await client.converse_stream(modelId=MODEL, messages=messages, toolConfig=TOOL_CONFIG)
                if "text" in (block := _converse_block([event async for event in response["stream"]])):
                    return print(block["text"])
                messages += _converse_result(block)

    asyncio.run(loop())


def anthropic_bedrock(url, streams):
    """The async client streams."""
    import anthropic
    from anthropic._cloud_clients.aws import _auth

    _auth._get_session.cache_clear()  # As a new process would have it.
    messages = [{"role": "user", "content": QUESTION}]
    asked = {"model": MODEL, "max_tokens": 9, "tools": [{"name": "get_status", "input_schema": SCHEMA}]}
    settings = {"base_url": url, "aws_region": "eu-west-1", "max_retries": 0}

    async def stream():
        client = anthropic.AsyncAnthropicBedrock(**settings)
        async with client, client.messages.stream(messages=messages, **asked) as events:
            return await events.get_final_message()

    def create():
        return anthropic.AnthropicBedrock(**settings).messages.create(messages=messages, **asked)

    while (block := (asyncio.run(stream()) if streams else create()).content[0]).type == "tool_use":
        use = {"type": "tool_use", "id": block.id, "name": block.name, "input": block.input}
        result = {"type": "tool_result", "tool_use_id": block.id, "content": get_status(**block.input)}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    print(block.text)


def ollama(url, streams):
    import ollama

    client, messages = ollama.Client(url), [{"role": "user", "content": QUESTION}]
    while True:
        reply = client.chat("qwen3", messages, tools=[{"function": FUNCTION}], stream=streams)
        parts = [part.message for part in (reply if streams else [reply])]
        if not (calls := [call for part in parts for call in part.tool_calls or ()]):
            return print("".join(part.content for part in parts))
        result = get_status(**calls[0].function.arguments)
        messages += [{"role": "assistant", "tool_calls": calls}, {"role": "tool", "content": result}]


def urllib_ollama(url, streams):
    messages = [{"role": "user", "content": QUESTION}]
    while True:
        body = {"model": "qwen3", "stream": streams, "messages": messages, "tools": [{"function": FUNCTION}]}
        with urllib.request.urlopen(url + "/api/chat", json.dumps(body).encode()) as response:
            parts = [json.loads(line)["message"] for line in response]
        if "tool_calls" not in parts[0]:
            return print("".join(part["content"] for part in parts))
        result = get_status(**parts[0]["tool_calls"][0]["function"]["arguments"])
        messages += [parts[0], {"role": "tool", "content": result}]


def interactions(url, streams):
    from google import genai

    client = genai.Client(vertexai=False, api_key="made-up-key-0003", http_options={"base_url": url})
    asked = {"input": QUESTION}
    while True:
        tools = [{"type": "function", **FUNCTION}]
        reply = client.interactions.create(model="gemini-3", tools=tools, stream=streams, **asked)
        if streams:
            events = list(reply)
            deltas = [event.delta for event in events if event.event_type == "step.delta"]
            text = "".join(delta.text if delta.type == "text" else delta.arguments for delta in deltas)
            reply, step = events[-1].interaction, events[1].step
        else:
            step = reply.steps[0]
            text = reply.output_text or json.dumps(step.arguments)
        if step.type != "function_call":
            return print(text)
        result = {"type": "function_result", "call_id": step.id, "result": get_status(**json.loads(text))}
        asked = {"input": [result], "previous_interaction_id": reply.id}
