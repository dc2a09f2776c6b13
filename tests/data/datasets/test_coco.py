import json
import pickle

import numpy as np
import pytest
from PIL import Image

from pointflow.data.datasets.coco import Coco
from pointflow.data.images.annotated import AnnotatedImage
from pointflow.errors import InputError
from tests.images import box, ingest_coco, picture, write_coco


@pytest.fixture
def raw(tmp_path):
    return tmp_path / "raw"


def splits(shards):
    """The folders that each split's images came from."""
    return {
        split: {name.rpartition("/")[0] for name in shards.column("name")[shards.rows(split)]}
        for split in shards.manifest.counts
    }


def test_real_annotations_and_bytes_arrive_untouched(tmp_path, real_data):
    shards = ingest_coco(tmp_path, real_data / "coco")
    content = json.loads((real_data / "coco/annotations/instances_val2017.json").read_text())
    names = {each["id"]: each["name"] for each in content["categories"]}
    assert shards.manifest.counts == {"test": 50} and len(shards.manifest.classes) == 80
    for number, entry in enumerate(sorted(content["images"], key=lambda each: each["id"])):
        image = AnnotatedImage.from_row(shards[number])
        file = real_data / "coco/val2017" / entry["file_name"]
        assert image.id == str(entry["id"]) and image.encoded.tobytes() == file.read_bytes()
        assert [
            (bbox.tolist(), shards.manifest.classes[label], area, crowd)
            for bbox, label, area, crowd in zip(*image.annotations, strict=True)
        ] == [
            (each["bbox"], names[each["category_id"]], each["area"], each["iscrowd"])
            for each in content["annotations"]
            if each["image_id"] == entry["id"]
        ]


@pytest.mark.parametrize("nest", ["", "images/"])
def test_the_official_layout(raw, nest):
    for part in ("train2017", "val2017"):
        write_coco(raw / f"annotations/instances_{part}.json", raw / f"{nest}{part}")
        write_coco(raw / f"annotations/person_keypoints_{part}.json", None)
    write_coco(
        raw / "annotations/image_info_test2017.json", raw / f"{nest}test2017", annotations=[]
    )
    write_coco(raw / "annotations/image_info_test-dev2017.json", None, ["b.jpg"], annotations=[])
    shards = ingest_coco(raw.parent)
    assert shards.manifest.counts == {"train": 2, "test": 2, "unlabelled": 1}
    assert splits(shards) == {
        "train": {f"{nest}train2017"},
        "test": {f"{nest}val2017"},
        "unlabelled": {f"{nest}test2017"},
    }


def test_a_split_that_was_not_downloaded_is_skipped_with_a_note(raw, capsys):
    write_coco(raw / "annotations/instances_train2017.json", None, ["c.jpg"])
    write_coco(raw / "annotations/instances_val2017.json", raw / "val2017")
    assert splits(ingest_coco(raw.parent)) == {"test": {"val2017"}}
    assert "Skipped annotations/instances_train2017.json" in capsys.readouterr().out


def test_roboflow_folders_without_their_heading_class(raw):
    categories = [
        {"id": 0, "name": "cat", "supercategory": "none"},
        {"id": 1, "name": "cat", "supercategory": "cat"},
    ]
    for part in ("train", "Valid", "test"):
        write_coco(raw / part / "_annotations.coco.json", raw / part, categories=categories)
    shards = ingest_coco(raw.parent)
    assert splits(shards) == {"train": {"train"}, "validation": {"Valid"}, "test": {"test"}}
    assert shards.manifest.classes == ["cat"]


def test_one_file_is_divided_and_copies_of_a_photo_stay_together(raw):
    names = [f"p{photo}_jpg.rf.{copy}f.jpg" for photo in range(10) for copy in range(3)]
    write_coco(raw / "result.json", raw / "images", names)
    (raw / "notes.json").write_text('{"made": "today"}')
    shards = ingest_coco(raw.parent)
    training, test = (set(shards.column("group")[shards.rows(key)]) for key in ("train", "test"))
    assert (len(training), len(test)) == (8, 2) and training.isdisjoint(test)


def test_classes_are_joined_by_name_across_files(raw):
    write_coco(raw / "train.json", raw / "train")
    swapped = [{"id": 1, "name": "dog"}, {"id": 2, "name": "cat"}]
    write_coco(raw / "val.json", raw / "val", categories=swapped)
    shards = ingest_coco(raw.parent)
    assert shards.manifest.classes == ["cat", "dog"]
    assert [shards[row]["labels"].tolist() for row in range(4)] == [[0], [0], [1], [1]]


def test_odd_ids_and_harmless_defects(raw, capsys):
    images = [{"id": code, "file_name": f"{n}.jpg"} for n, code in enumerate([2**70, 0, "x", 5.0])]
    annotations = [
        {"image_id": 2**70, "category_id": "1", "bbox": ["1", 2, 3, 4]},
        {"image_id": "0", "category_id": 7, "segmentation": [[2, 3, 8, 3, 8, 9]], "area": 18},
        box(0, bbox=(5, 5, 0, 3)),
        box(0, bbox=(50, 5, 3, 3)),
        box(0, iscrowd=True),
        box(99),
    ]
    names = [each["file_name"] for each in images]
    write_coco(file := raw / "val.json", raw, names, images=images, annotations=annotations)
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes())
    shards, said = ingest_coco(raw.parent), capsys.readouterr().out
    assert shards.column("id").tolist() == ["0", "5", str(2**70), '"x"']
    assert shards.column("objects").tolist() == [1, 0, 1, 0]
    assert shards[0]["boxes"][:2].tolist() == [[2, 3, 6, 6], [5, 5, 0, 3]]
    assert shards[0]["crowds"].tolist() == [False, False, False, True]
    assert shards[2]["areas"].tolist() == [12] and shards[1]["boxes"].shape == (0, 4)
    for words in ("not listed: 1", "`area`: 1", "`bbox`: 1", "their image: 1", "not trained on: 2"):
        assert words in said


@pytest.mark.parametrize(
    "name",
    [
        "C:\\Users\\me\\A.JPG",
        "/data/upload/3/a.jpg",
        "../../a.jpg",
        "./images/a.jpg",
        "https://example.invalid/x/%61.jpg?size=2",
    ],
)
def test_a_name_from_elsewhere_finds_the_copy_in_the_folder(raw, name):
    write_coco(raw / "val.json", raw / "images", ["a.jpg"], images=[{"id": 0, "file_name": name}])
    assert ingest_coco(raw.parent).column("name").tolist() == ["images/a.jpg"]


@pytest.mark.parametrize("form", ["../outside.jpg", "{}/outside.jpg", "file://{}/outside.jpg"])
def test_a_file_outside_the_folder_is_never_read(raw, form):
    picture().save(raw.parent / "outside.jpg")
    write_coco(raw / "val.json", None, [form.format(raw.parent)])
    with pytest.raises(InputError, match="Nothing is fetched"):
        ingest_coco(raw.parent)


def test_a_missing_image_is_not_replaced_by_a_namesake(raw):
    write_coco(raw / "train.json", raw / "train", ["x/1.jpg", "y/1.jpg"])
    write_coco(raw / "val.json", raw / "val", ["x/1.jpg", "y/1.jpg"])
    (raw / "val/y/1.jpg").unlink()
    with pytest.raises(InputError, match=r"lacks 1 of the 2 images .* y/1\.jpg"):
        ingest_coco(raw.parent)


def test_doubt_about_files_or_folders_is_settled_by_a_setting(raw):
    write_coco(raw / "first.json", raw / "photos")
    write_coco(raw / "second.json", raw / "previews")
    with pytest.raises(InputError, match="Set the dataset's `images`"):
        ingest_coco(raw.parent)
    with pytest.raises(InputError, match=r"both first\.json and second\.json"):
        ingest_coco(raw.parent, images="photos")
    shards = ingest_coco(raw.parent, images="photos", annotations={"test": "second.json"})
    assert splits(shards) == {"test": {"photos"}}


@pytest.mark.parametrize(
    ("listed", "turned", "size", "words"),
    [
        ((30, 40), True, (30, 40), "turned as their EXIF"),
        ((40, 30), False, (40, 30), "left as stored"),
        ((80, 60), False, (80, 60), "another scale"),
        ((50, 50), False, (40, 30), "may be wrong"),
    ],
)
def test_the_listed_size_decides_an_exif_turn(raw, capsys, listed, turned, size, words):
    entry = {"id": 0, "file_name": "a.png", "width": listed[0], "height": listed[1]}
    write_coco(raw / "val.json", None, ["a.png"], images=[entry])
    exif = Image.Exif()
    exif[0x112] = 6  # to be turned clockwise
    picture().save(raw / "a.png", exif=exif)
    image = AnnotatedImage.from_row(ingest_coco(raw.parent)[0])
    assert np.array_equal(image.decode(), np.rot90(picture(), -turned)) and image.size == size
    assert words in capsys.readouterr().out


@pytest.mark.parametrize(
    ("replaced", "message"),
    [
        ({"annotations": [box(0), box(1, 3)]}, r"annotations\[1\]: the category 3 is not in"),
        ({"annotations": [box(0, bbox=(1, 2, 3))]}, r"annotations\[0\]: `bbox` should be"),
        ({"annotations": [box(0, bbox=(1, 2, 3, np.nan))]}, "is not finite"),
        ({"annotations": [box(0, bbox=(0.1, 0.2, 0.3, 0.4))]}, "seem to be fractions"),
        ({"annotations": [{"bbox": [1, 2, 3, 4]}]}, "it has no `image_id`"),
        ({"annotations": []}, "has no image with a box"),
        ({"annotations": "none"}, "is not a list of objects"),
        ({"images": [{"id": 0, "file_name": "a.jpg"}] * 2}, "2 images have the id 0"),
    ],
)
def test_a_faulty_entry_is_named(raw, replaced, message):
    write_coco(raw / "val.json", raw, **replaced)
    with pytest.raises(InputError, match=message):
        ingest_coco(raw.parent)


@pytest.mark.parametrize(
    ("name", "message"), [("b.jpg", "damaged"), ("val.json", "not valid JSON")]
)
def test_a_cut_file_is_named(raw, name, message):
    write_coco(raw / "val.json", raw)
    (raw / name).write_bytes((raw / name).read_bytes()[:-100])
    with pytest.raises(InputError, match=f"{name} is {message}"):
        ingest_coco(raw.parent)


def test_a_worker_is_sent_only_its_own_annotations(raw):
    write_coco(raw / "val.json", raw, annotations=[box(0), *[box(1)] * 2000])
    dataset = Coco(raw)
    few, many = (len(pickle.dumps((dataset, each))) for each in dataset.survey().sources)
    assert few < 3000 and many > 50_000


def test_a_split_whose_images_are_absent_never_takes_anothers_namesakes(tmp_path, raw):
    write_coco(raw / "train.json", raw / "train")
    write_coco(raw / "val.json", None, annotations=[box(0, bbox=(1, 1, 5, 5))])
    with pytest.raises(InputError, match=r"both a\.jpg of train\.json and a\.jpg of val\.json"):
        ingest_coco(tmp_path)


def test_two_names_never_lead_to_one_image(tmp_path, raw):
    write_coco(raw / "boxes.json", None, names=["cam0/a.jpg", "cam1/a.jpg"])
    picture().save(raw / "a.jpg")
    with pytest.raises(InputError, match=r"both cam0/a\.jpg .* and cam1/a\.jpg"):
        ingest_coco(tmp_path)


def test_named_files_are_split_as_found_ones_are_and_the_hint_keeps_every_split(tmp_path, raw):
    for name, folder in [("train", "train"), ("train_old", "train"), ("val", "val")]:
        write_coco(raw / f"{name}.json", raw / folder)
    with pytest.raises(InputError, match=r"\{train: train\.json, validation: val\.json\}"):
        ingest_coco(tmp_path)
    shards = ingest_coco(tmp_path, annotations={"train": "train.json", "validation": "val.json"})
    assert splits(shards) == {"train": {"train"}, "test": {"val"}}


@pytest.mark.parametrize("area", [0, -1])
def test_an_area_that_stands_for_unknown_becomes_the_boxs(tmp_path, raw, area):
    write_coco(raw / "val.json", raw / "val", annotations=[box(0, area=area)])
    assert AnnotatedImage.from_row(ingest_coco(tmp_path)[0]).annotations.areas.tolist() == [120]
