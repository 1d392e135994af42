"""Actions and locators that the console tests share."""

from playwright.sync_api import expect

from harness.polling import wait_until

MARKUP = "<img src=x onerror=alert(1)><b>Soup</b>"


def publish_dishes(api, source, *dishes):
    assert api.post("/v1/dishes", [dish | {"source": source} for dish in dishes]).status == 202


def publish_unsure_dishes(api, source, count):
    """Publish dishes that the text worker sends to review. Return them in the queue's order."""
    dishes = [{"id": f"{source}-{index}", "item_name": f"Zzyzx Qwop {index}"} for index in range(count)]
    publish_dishes(api, source, *dishes)
    return wait_for_questions(api, source, count)


def wait_for_questions(api, source, count):
    def get_questions():
        questions = api.get(f"/v1/reviews?source={source}&limit=500").json()["questions"]
        return len(questions) == count and questions

    return wait_until(get_questions, timeout=300)


def get_corrections(api, dish_id):
    return {item["label"]: item["value"] for item in api.get(f"/v1/dishes/{dish_id}").json()["corrections"]}


def open_page(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def open_review(page, api, source):
    page.goto(f"{api.url}/#review")
    page.get_by_label("Questions from").select_option(source)
    expect(page.locator("#question .subject")).to_contain_text(f"from {source}")
    return page.locator("#question")


def get_choice(root, label, value):
    return root.get_by_role("group", name=label, exact=True).get_by_role("button", name=value)


def get_field(root, title):
    return root.locator(f"dt:text-is('{title}') + dd")


def submit_dish(page, name):
    page.get_by_label("Dish name", exact=True).fill(name)
    page.keyboard.press("Enter")
    return page.locator("#try-answer")


def fits_mobile_viewport(page):
    page.set_viewport_size({"width": 360, "height": 740})
    return wait_until(lambda: page.evaluate("document.documentElement.scrollWidth <= innerWidth"), timeout=10)
