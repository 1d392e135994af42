from playwright.sync_api import expect

from tests.support.console import get_field, submit_dish


def test_prediction_explains_values_and_previous_list_supports_no_claim(page, service):
    page.goto(service.url)
    answer = submit_dish(page, "Prawn Curry")
    expect(answer.locator(".diet")).to_have_text("Non-veg")
    expect(answer.locator(".verdict mark")).to_contain_text(["prawn"], ignore_case=True)
    expect(get_field(answer, "Not ruled out")).to_contain_text("no complete ingredient list")

    extras = page.get_by_text("Ingredients and description")
    extras.click()
    page.get_by_label("Ingredients, separated by commas").fill("rice, water")
    page.get_by_label("This list is complete").check()
    extras.click()
    expect(get_field(submit_dish(page, "Rice"), "Free of")).to_contain_text("peanut")
    expect(submit_dish(page, "Salad")).to_contain_text("Not ruled out")
    expect(get_field(answer, "Free of")).to_have_count(0)
    expect(submit_dish(page, "  ")).to_contain_text("The dish name is missing")

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("""async () => {
        const canvas = new OffscreenCanvas(48, 32);
        canvas.getContext("2d").fillRect(0, 0, 48, 32);
        await navigator.clipboard.write([new ClipboardItem({"image/png": await canvas.convertToBlob()})]);
    }""")
    page.keyboard.press("Control+v")
    expect(answer.locator("img")).to_have_js_property("naturalWidth", 48)
    page.locator("#try-photo").set_input_files({"name": "a.jpg", "mimeType": "image/jpeg", "buffer": b"text"})
    expect(answer.locator(".error")).to_contain_text("Not a JPEG", timeout=180_000)
