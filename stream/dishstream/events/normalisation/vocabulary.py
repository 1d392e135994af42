"""The words with which publishers declare allergens and diets. Codes such as `N` or `7` need a legend."""

from dishstream.events.labels import ALLERGENS
from dishstream.events.normalisation.spelling import normalise_heading


def _index_spellings(spellings_by_value: dict[str, str]) -> dict[str, str]:
    return {
        normalise_heading(spelling): value
        for value, spellings in spellings_by_value.items()
        for spelling in (value, *spellings.split(","))
        if spelling
    }


# "Nuts" declares tree nuts, and may or may not include peanuts.
UNSPECIFIED_NUT = "nut"
ALLERGEN_BY_SPELLING = _index_spellings(
    {
        **dict.fromkeys(ALLERGENS, ""),
        "egg": "eggs, chicken eggs, ei, eier, hühnerei, oeuf, oeufs, œuf, œufs, huevo, huevos, uova, ovo, "
        "ovos, eieren, kananmuna, ägg, 卵, 🥚",
        "dairy": "milk, cow's milk, dairy products, milk products, lactose, milch, laktose, lait, leche, "
        "lácteos, latte, leite, melk, maito, mjölk, 乳, 🥛",
        "fish": "fisch, poisson, poissons, pescado, pesce, peixe, vis, kala, fisk, 🐟",
        "shellfish": "",
        "crustacean": "crustaceans, crustacea, crustacean shellfish, shrimp, prawn, prawns, crab, "
        "krebstiere, crustacés, crustáceos, crostacei, schaaldieren, äyriäiset, えび, かに, 🦐",
        "mollusc": "molluscs, mollusk, mollusks, weichtiere, mollusques, moluscos, molluschi, weekdieren, "
        "nilviäiset",
        "wheat": "spelt, weizen, dinkel, blé, trigo, frumento, tarwe, vehnä, 小麦",
        "gluten": "cereals containing gluten, gluten containing cereals, cereals with gluten, barley, rye, "
        "glutenhaltiges getreide, gerste, roggen, céréales contenant du gluten, glutine, gluteeni",
        "soy": "soya, soybean, soybeans, soya beans, soja, sojabohnen, soia, soija, 大豆",
        "peanut": "peanuts, groundnut, groundnuts, erdnuss, erdnüsse, arachide, arachides, cacahuète, "
        "cacahuètes, cacahuete, cacahuetes, arachidi, amendoim, pinda, pinda's, maapähkinä, 落花生, 🥜",
        "tree_nut": "tree nuts, almond, almonds, hazelnut, hazelnuts, walnut, walnuts, cashew, cashews, "
        "pecan, pecans, pistachio, pistachios, macadamia, brazil nuts, schalenfrüchte, mandeln, haselnüsse, "
        "walnüsse, fruits à coque, frutos de cáscara, frutta a guscio, frutos de casca rija, くるみ",
        UNSPECIFIED_NUT: "nuts, nüsse, noten, frutos secos, pähkinä, pähkinät",
        "sesame": "sesame seed, sesame seeds, sesam, sesamsamen, sésamo, sesamzaad, seesami, ごま",
        "mustard": "senf, moutarde, mostaza, senape, mostarda, mosterd, sinappi",
        "celery": "celeriac, sellerie, céleri, apio, sedano, aipo, selderij, selleri",
        "sulphite": "sulphites, sulfite, sulfites, sulphur dioxide, sulfur dioxide, so2, schwefeldioxid, "
        "sulfitos, solfiti, sulfiet, sulfiitit",
        "lupin": "lupins, lupine, lupinen, altramuces, lupini, tremoço, lupiini",
    }
)
NON_VEG_STATEMENT = "non-veg"
MEAT_BY_SPELLING = _index_spellings(
    {
        "meat": "fleisch, viande, carne, vlees, game, wild game",
        "pork": "schwein, schweinefleisch, porc, cerdo, maiale, varken, varkensvlees",
        "beef": "rind, rindfleisch, boeuf, bœuf, manzo, rundvlees",
        "chicken": "huhn, hähnchen, poulet, pollo, kip",
        "poultry": "geflügel, volaille",
        "lamb": "lamm, agneau, cordero",
        "gelatin": "gelatine",
        **dict.fromkeys(("mutton", "goat", "veal", "turkey", "duck", "venison", "seafood", "lard"), ""),
    }
)
# Statements about the whole dish, in the English form that the lexicon reads.
STATEMENT_BY_SPELLING = (
    _index_spellings(
        {
            "vegetarian": "veg, veggie, pure veg, meat free, meatless, ovo-lacto vegetarian, "
            "suitable for vegetarians, vegetarisch, végétarien, vegetariano, vegetarian diet",
            "vegan": "suitable for vegans, végan, végétalien, vegano, veganistisch, vegaaninen, vegan diet",
            NON_VEG_STATEMENT: "non vegetarian, not vegetarian, nv",
            "gluten free": "gf, glutenfrei, sans gluten, sin gluten, senza glutine, gluten free diet",
            "dairy free": "df, milk free",
            "alcohol": "alkohol, alcool",
            **{f"{name} free": "" for name in ("nut", "peanut", "egg", "soy", "wheat", "sesame")},
        }
    )
    | MEAT_BY_SPELLING
)
# In an allergen list, these letters may be a publisher's own codes, so they apply only to dietary tags.
STATEMENT_BY_MARK = _index_spellings({"vegetarian": "v", "vegan": "vg, ve, vgn"})
# Legend entries and list items that concern no built-in label.
NEUTRAL_SPELLINGS = frozenset(
    _index_spellings(
        {
            "none": "no, nil, 0, false, no allergens, no known allergens, keine, aucun",
            "spicy": "hot, mild, medium, very hot, very spicy, new, popular, signature, chef's special, "
            "organic, scharf, bio",
        }
    )
)
