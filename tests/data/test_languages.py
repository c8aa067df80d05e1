"""How a file's languages are named, and how an option finds them."""

import pytest

from fedlib import InputError
from fedlib.data import load_corpus


@pytest.fixture
def load(tmp_path):
    def languages(tags, task="masked-lm", **options):
        """`tags` fill the column language, or target_language beside English."""
        rows = [f"a{n} {t},b{n} {t},{t},{t},en" for t in tags for n in range(9)]
        header = "text,target,language,target_language,source_language"
        (tmp_path / "a.csv").write_text("\n".join([header, *rows]))
        options.setdefault("columns", "source=text")
        return load_corpus(tmp_path / "a.csv", task, **options).languages

    return lambda tags, **options: " ".join(languages(tags.split(","), **options))


@pytest.mark.parametrize(
    ("tags", "names"),
    [
        ("pt-BR,pt-PT,zh-Hant,zh-Hans", "pt_BR pt_PT zh_Hant zh"),
        ("pt-BR,en-US,de_AT", "pt en de"),
        ("EN,en-US,en_us,eng_Latn,English", "en"),
        ("en,en-US,en-GB", "en_US en_GB"),
        ("pt,pt-BR,fr,fr-CA", "pt pt_BR fr fr_CA"),
        ("zh-TW,zh-CN", "zh_Hant zh"),
        ("zh-TW,zh-HK", "zh_Hant_TW zh_Hant_HK"),
        ("sr-Latn,srp_Cyrl,kor_Hang,pbt_Arab,arb_Arab", "sr_Latn sr ko pbt ar"),
        ("knc_Arab,knc_Latn", "kr_Arab kr"),
        ("twi,aka,hau,nij", "tw ak ha nij"),
        ("Portuguese (Brazil),European Portuguese", "pt_BR pt_PT"),
        ("Chinese (Traditional),Chinese (Simplified)", "zh_Hant zh"),
    ],
)
def test_names_are_short_and_keep_apart_what_the_file_does(tags, names, load):
    assert load(tags) == names
    directions = load(tags, task="translation").split()
    assert [name.split("-")[1] for name in directions] == names.split()


@pytest.mark.parametrize(
    ("option", "names"),
    [
        ("pt-br", "pt_BR"),
        ("PT_pt", "pt_PT"),
        ("por", "pt_BR pt_PT"),
        ("zh", "zh"),
        ("zh-tw", "zh_Hant"),
        ("zho_hant", "zh_Hant"),
        ("hau", "ha"),
        ("Hausa", "ha"),
        ("de-DE", "de"),
    ],
)
def test_an_option_may_spell_a_language_as_a_file_may(option, names, load):
    tags = "pt-BR,pt-PT,zh-Hant,zh-Hans,hau,de"
    assert load(tags, languages=[option]) == names
    found = load(tags, task="translation", languages=[f"en-{option}"])
    assert found == " ".join(f"en-{name}" for name in names.split())


def test_a_bare_code_finds_any_script_and_a_stated_script_only_itself(load):
    assert load("zh-Hant", languages=["zh"]) == "zh_Hant"
    with pytest.raises(InputError, match=r"no language 'zh-Hans'. It has zh_Hant"):
        load("zh-Hant", languages=["zh-Hans"])


def test_an_option_never_finds_another_region(load):
    assert load("pt-BR", languages=["pt-BR"]) == load("pt", languages=["pt-PT"]) == "pt"
    with pytest.raises(InputError, match=r"no language 'pt-PT'. It has pt_BR"):
        load("pt-BR", languages=["pt-PT"])


def test_nodes_keep_their_regions_if_the_experiment_names_two(load):
    options = {"languages": ["pt-br", "pt-pt", "ja"], "allow_missing_languages": True}
    assert load("pt-BR,de", **options) == "pt_BR"
    assert load("pt-PT", **options) == "pt_PT"
    with pytest.raises(InputError, match="no language 'pt-br'"):
        load("de", **options)


def test_any_code_may_be_the_whole_file_s(load):
    assert load("en", columns="language=nij") == "nij"
    assert load("en", columns="language=tok") == "tok"
    assert load("en", columns="language=zh-TW") == "zh_Hant"
    with pytest.raises(InputError, match="no column 'xyz'"):
        load("en", columns="language=xyz")
