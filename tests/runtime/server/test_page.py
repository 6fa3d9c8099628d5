import shutil
from contextlib import ExitStack

import pytest

from dgdeploy.runtime.server.access import Access
from tests.browser import live_page
from tests.runtime.server.proxy import nginx
from tests.runtime.server.serving import CLASSES, png, probabilities, serving

CARDS = "[...document.querySelectorAll('article')].map((card) => [...card.querySelectorAll('h2, bdi, span, .error')])"
TEXTS = f"{CARDS}.map((parts) => parts.map((part) => part.textContent))"
PHONE = 390, 700


def written(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return [folder / name for name in files]


def wait_for_words(page, words):
    page.wait_for(f"document.body.innerText.includes({words!r})")


def element(selector):
    return f"document.querySelector({selector!r})"


def test_dropped_images_get_their_labels_as_text_once_the_token_is_given(colours, tmp_path):
    files = {"<b onclick=alert(1)>red & co.png": png((200, 30, 60), (300, 200)), "notes.txt": b"text"}
    with serving(colours, Access("secret")) as server, live_page(server.url) as page:
        page.drop([*written(tmp_path, files), tmp_path])
        for token, prompt in (("wrong", "needs its token"), ("secret", "is wrong")):
            wait_for_words(page, prompt)
            assert "colours" not in page.evaluate("document.documentElement.outerHTML")
            page.enter(token)
        wait_for_words(page, "1 labelled, 2 failed, 0 waiting")
        red, notes, folder = page.evaluate(TEXTS)
        page.wait_for("document.querySelector('article img').naturalWidth == 300")
        assert page.evaluate("document.querySelectorAll('b, article div img').length") == 0
        assert page.evaluate(f"{element('h1')}.innerText") == "Classify images with colours.onnx"
        assert page.errors == []
    shares = probabilities((200, 30, 60))
    assert red == [next(iter(files)), *(text for at in (0, 2, 1) for text in (CLASSES[at], f"{shares[at]:.1%}"))]
    assert notes[0] == "notes.txt" and notes[1].startswith("Not an image")
    assert "If it is a folder" in folder[1]


@pytest.mark.parametrize("proxied", [False, True], ids=["direct", "behind nginx"])
def test_images_wait_while_the_server_is_away_and_each_turn_comes_into_view(colours, tmp_path, proxied):
    photos = written(tmp_path, {f"{number}.png": png("red") for number in range(8)})
    large, other = written(tmp_path, {"large.png": bytes(2**21)}), shutil.copy(colours, tmp_path / "other.onnx")
    with ExitStack() as stack:
        with serving(colours, Access(waived=True)) as server:
            url = stack.enter_context(nginx(tmp_path / "nginx", server.port)) if proxied else server.url
            page = stack.enter_context(live_page(url))
            page.resize(*PHONE)
            page.drop(large + photos)
            wait_for_words(page, "8 labelled, 1 failed, 0 waiting")
            assert page.shows(element("article:last-child")) and not page.shows(element("article"))
            page.evaluate(f"{element('#progress button')}.click()")
            assert page.shows(element("article .error"))
            assert page.evaluate(TEXTS)[0][1].startswith("The proxy" if proxied else "Not an image")
        page.drop(photos)
        wait_for_words(page, "The server is away (HTTP 502)." if proxied else "The server is away.")
        wait_for_words(page, "8 labelled, 1 failed, 8 waiting")
        assert page.shows(element("#notice"))
        with serving(other, Access("secret"), port=server.port):
            wait_for_words(page, "needs its token")
            assert page.evaluate("scrollY") > PHONE[1] and page.shows(element("#token"))
            page.enter("secret")
            wait_for_words(page, "16 labelled, 1 failed, 0 waiting")
        assert page.shows(element("article:last-child")) and not page.shows(element("#notice"))
        models = page.evaluate("[...document.querySelectorAll('small')].map((one) => one.textContent)")
        assert models == ["by colours.onnx"] * 8 + ["by other.onnx"] * 8
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth") and page.errors == []


def test_an_image_that_the_model_fails_on_holds_up_no_other_and_can_be_tried_again(colours, tmp_path, monkeypatch):
    with serving(colours) as server, live_page(server.url) as page:
        with monkeypatch.context() as broken:
            broken.setattr(server.classifier.session.backend, "run", lambda feeds: 1 / 0)
            page.drop(written(tmp_path, {"a.png": png("red"), "b.png": png("red")}))
            wait_for_words(page, "0 labelled, 2 failed, 0 waiting")
        page.evaluate(f"{element('article button')}.click()")
        wait_for_words(page, "1 labelled, 1 failed, 0 waiting")
        assert [texts[1][:16] for texts in page.evaluate(TEXTS)] == [CLASSES[0][:16], "The model failed"]
