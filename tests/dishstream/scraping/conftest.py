import pytest

from dishstream.scraping.pages import extract_dishes, load_page
from tests.support.files import write_file


@pytest.fixture
def scrape_html(tmp_path):
    def scrape_markup(markup, errors=None, encoding="utf-8"):
        page = load_page(str(write_file(tmp_path / "menu.html", markup, encoding)), None)
        return list(extract_dishes(page, None, pytest.fail if errors is None else errors.append))

    return scrape_markup
