from dgdeploy.runtime.server.access import Access
from tests.browser import live_page
from tests.runtime.server.serving import CLASSES, png, probabilities, serving

CARDS = "[...document.querySelectorAll('article')].map((card) => [...card.querySelectorAll('h2, bdi, span, .error')])"
TEXTS = f"{CARDS}.map((parts) => parts.map((part) => part.textContent))"


def test_dropped_images_get_their_labels_as_text_once_the_token_is_given(colours, tmp_path):
    files = {"<b onclick=alert(1)>red & co.png": png((200, 30, 60), (300, 200)), "notes.txt": b"text"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with serving(colours, Access("secret")) as server, live_page(server.url) as page:
        page.drop(tmp_path / name for name in files)
        for token, prompt in (("wrong", "needs its token"), ("secret", "is wrong")):
            page.wait_for(f"document.body.innerText.includes('{prompt}')")
            page.enter(token)
        page.wait_for("!document.querySelector('.waiting')")
        red, notes = page.evaluate(TEXTS)
        page.wait_for("document.querySelector('article img').naturalWidth == 300")
        assert page.evaluate("document.querySelectorAll('b, article div img').length") == 0
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.errors == []
    shares = probabilities((200, 30, 60))
    assert red == [next(iter(files)), *(text for at in (0, 2, 1) for text in (CLASSES[at], f"{shares[at]:.1%}"))]
    assert notes[0] == "notes.txt" and notes[1].startswith("Not an image")
