"""Files: uploaded once, named by id, read by tools and shown to the model."""

import io
import json

import pytest
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from runlane import Agent, Context, Refused, RunFailed
from runlane.testing import ScriptedModel, call
from tests.agents.helpers import MIRROR, CodeOnly, failure


def pdf(*pages):
    def entries(**values):
        return DictionaryObject({NameObject(f"/{name}"): value for name, value in values.items()})

    writer, out = PdfWriter(), io.BytesIO()
    font = entries(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page, content = writer.add_blank_page(200, 200), DecodedStreamObject()
        content.set_data(f"BT /F1 12 Tf 10 100 Td ({text}) Tj ET".encode())
        page[NameObject("/Resources")] = entries(Font=entries(F1=font))
        page.replace_contents(content)
    writer.write(out)
    return out.getvalue()


def _read(request):
    """The user names a tool and, perhaps, a file."""
    last = request.messages[-1]
    if last.role == "tool":
        return last.content
    name, *file_id = last.content.splitlines()[0].split()
    return call(name, **dict(zip(["file_id"], file_id, strict=False)))


async def size(ctx: Context, file_id: str) -> int:
    return len(await ctx.files.read_bytes(file_id))


reader = Agent("reader", model=ScriptedModel(_read), tools=[size], accepts_files=True, memory=False)
viewer = Agent("viewer", model=MIRROR, accepts_files=True, memory=False)
fileless = Agent("fileless", model=MIRROR)


class Handing(CodeOnly):
    key = "handing"
    accepts_files = True

    async def process(self, input, ctx):
        (file,) = await ctx.files.list()
        return await ctx.run(reader, f"read_file {file.id}", files=[file.id])


@pytest.mark.parametrize(
    ("name", "data", "text"),
    [
        ("notes.txt", "\ufeffcafé".encode(), "café"),
        ("no-extension", b"plain", "plain"),
        ("empty.txt", b"", ""),
        ("report.pdf", pdf("page one", "page two"), "page one\n\npage two"),
        ("archive.zip", b"\xff\xfe\0", "archive.zip is neither UTF-8 text nor a PDF"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_tool_reads_text_and_pdf(client, name, data, text):
    file = client.upload(data, name, user_id="u1")
    assert client.send(reader, f"read_file {file.id}", files=[file.id], user_id="u1").result() == text


def test_a_broken_pdf_is_an_error_for_the_model(client):
    file = client.upload(b"not a pdf", "broken.pdf")
    assert "Pdf" in client.send(reader, f"read_file {file.id}", files=[file.id]).result()


def test_a_file_stays_with_its_conversation(client):
    file = client.upload(bytes(range(256)), "all.bin")
    assert client.send(reader, f"size {file.id}", files=[file.id], conversation_id="c").result() == "256"
    listed = json.loads(client.send(reader, "list_files", conversation_id="c").result())
    assert listed == [file.model_dump()]


def test_an_image_goes_to_the_model_as_an_image_and_other_files_by_name(client):
    image, text = client.upload(b"\x89PNG\xff", "chart.png"), client.upload(b"secret", "notes.txt")
    seen = json.loads(client.send(viewer, "look", files=[image.id, text.id]).result())
    assert seen["images"] == [["image/png", "89504e47ff"]]
    assert seen["messages"] == [["user", f"look\n[Attached file 'notes.txt', file_id {text.id}]"]]
    assert list(seen["tools"]) == ["list_files", "read_file"]


def test_a_file_can_be_handed_to_a_child(client):
    file = client.upload(b"handed on", "a.txt", user_id="u1")
    assert client.send(Handing, "", files=[file.id], user_id="u1").result() == "handed on"


def test_an_agent_must_accept_files(client):
    error = failure(client.send(fileless, "", files=[client.upload(b"x", "a.txt").id]))
    assert (error.code, "does not accept files" in error.message) == ("invalid_request", True)


@pytest.mark.parametrize("user_id", ["u2", None])
def test_only_the_owner_can_send_or_read_a_file(client, user_id):
    file = client.upload(b"private", "a.txt", user_id="u1")
    with pytest.raises((Refused, RunFailed), match="files"):
        client.send(viewer, "", files=[file.id], user_id=user_id).result()
    guess = client.send(reader, f"read_file {file.id}", user_id=user_id, conversation_id=f"guess-{user_id}")
    assert guess.result() == f"there is no file {file.id!r}"
