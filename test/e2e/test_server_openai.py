"""OpenAI's own Python client, which scripts/test installs in the build folder."""

import pytest
from harness.server import compile_reciter, serve

openai = pytest.importorskip("openai", reason="needs the openai package, which scripts/test installs")

NAME = "owner/reciter"
HELLO = [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    artifact = compile_reciter(tmp_path_factory.mktemp("reciter"))
    with (
        serve(artifact, "--api-key", "sesame", "--served-model-name", NAME) as server,
        openai.DefaultHttpxClient(trust_env=False) as no_proxy,
    ):
        yield openai.OpenAI(base_url=f"{server.url}/v1", api_key="sesame", max_retries=0, http_client=no_proxy)


def checked(reply):
    """The client itself overlooks a field that is missing or of the wrong type."""
    return type(reply).model_validate(reply.to_dict(), strict=True)


def test_models(client):
    assert [checked(model).id for model in client.models.list()] == [client.models.retrieve(NAME).id] == [NAME]


@pytest.mark.filterwarnings("ignore:deprecated")  # as the client calls this whole route
def test_completions(client):
    request = {"model": NAME, "prompt": "1", "stop": "END", "logprobs": 1, "seed": 1}
    answer = checked(client.completions.create(**request, n=2))
    assert [(choice.text, choice.finish_reason) for choice in answer.choices] == [("ab", "stop")] * 2
    assert answer.choices[0].logprobs.tokens == ["a", "b", "E", "ND."]
    assert answer.usage.total_tokens == 2 + 2 * 4
    assert "".join(chunk.choices[0].text for chunk in client.completions.create(**request, stream=True)) == "ab"
    assert client.completions.create(model=NAME, prompt="f(", suffix=")").choices[0].text == "mn"


def test_a_conversation(client):
    (choice,) = checked(client.chat.completions.create(model=NAME, messages=HELLO, logprobs=True)).choices
    assert (choice.message.content, choice.finish_reason) == ("Hi", "stop")
    assert choice.logprobs.content[0].bytes == [ord("H")]
    history = [*HELLO, choice.message.model_dump(), *HELLO]
    (choice,) = client.chat.completions.create(model=NAME, messages=history, max_completion_tokens=1).choices
    assert (choice.message.content, choice.finish_reason) == ("H", "length")


def test_a_streamed_chat(client):
    request = {"model": NAME, "messages": HELLO, "n": 2, "stream_options": {"include_usage": True}}
    *chunks, last = map(checked, client.chat.completions.create(**request, stream=True))
    assert "".join(chunk.choices[0].delta.content for chunk in chunks if chunk.choices[0].index == 1) == "Hi"
    assert last.usage.completion_tokens == 6
    with client.chat.completions.stream(**request) as stream:
        messages = [choice.message for choice in stream.get_final_completion().choices]
    assert [(message.role, message.content) for message in messages] == [("assistant", "Hi")] * 2


def test_errors(client):
    with pytest.raises(openai.BadRequestError) as refusal:
        client.chat.completions.create(model=NAME, messages=HELLO, tool_choice="required")
    assert refusal.value.param == "tool_choice"
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("other")
