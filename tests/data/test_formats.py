"""Each format's label files, as tools and people write them, and as they go wrong."""

import json
import random
import re

import numpy as np
import pytest

from frcnn.data import files
from frcnn.data.summary import describe
from frcnn.errors import FrcnnError

DOG = ("dog", 10, 20, 50, 60)
HEADER = "filename,class,xmin,ymin,xmax,ymax\n"
CLEAN = {
    "a.xml": "<annotation>\n<filename>a.jpg</filename><size><width>100</width><height>80</height></size>\n<object>"
    "<name>dog</name><bndbox><xmin>10</xmin><ymin>20</ymin><xmax>50</xmax><ymax>60</ymax></bndbox></object></annotation>",
    "coco.json": '{"images": [{"id": 1, "file_name": "a.jpg", "width": 100, "height": 80}],\n'
    '"categories": [{"id": 1, "name": "dog"}],\n'
    '"annotations": [{"id": 0, "image_id": 1, "category_id": 1, "bbox": [10, 20, 40, 40], "area": 9, "iscrowd": 0}]}',
    "annotations.xml": '<annotations>\n<image name="a.jpg" width="100" height="80">\n'
    '<box label="dog" xtl="10" ytl="20" xbr="50" ybr="60" rotation="0"/></image></annotations>',
    "a.json": '{"imagePath": "..\\\\a.jpg", "imageWidth": 100, "imageHeight": 80,\n'
    '"shapes": [{"label": "dog", "points": [[10, 20], [50, 60]], "shape_type": "rectangle"}]}',
    "a.txt": "0 0.3 0.5 0.4 0.5\n",
    "data.yaml": "path: .\ntrain: .\nnames:\n  0: dog\n",
    "labels.csv": HEADER + "a.jpg,dog,10,20,50,60\n",
}


@pytest.fixture
def read(make):
    """The boxes of a.jpg, given one label file."""
    make.image("a.jpg")

    def read(name, content):
        if name in ("a.txt", "data.yaml"):
            make.file("a.txt", CLEAN["a.txt"])
            make.file("classes.txt", "dog\ncat\n")
        make.file(name, content)
        return make.boxes()["a.jpg"]

    return read


@pytest.mark.parametrize("name", CLEAN)
def test_windows_text(read, name):
    assert read(name, CLEAN[name]) == [DOG]
    assert read(name, "\ufeff" + CLEAN[name].replace("\n", "\r\n") + "\r\n\r\n") == [DOG]


@pytest.mark.parametrize("name", CLEAN)
def test_utf_16_is_read_or_refused_by_name(read, name):
    if name.endswith((".xml", ".json")):
        assert read(name, CLEAN[name].encode("utf-16")) == [DOG]
    else:
        with pytest.raises(FrcnnError, match=f"{name}.*save it as UTF-8"):
            read(name, CLEAN[name].encode("utf-16"))


@pytest.mark.parametrize("name", CLEAN)
def test_mutated_files_never_crash(make, read, name):
    read(name, CLEAN[name])
    rng = random.Random(name)
    pieces = [piece.encode() for piece in re.findall(r"\w+|\W", CLEAN[name])]
    odd = [b"", b"-1", b"1e999", b"NaN", b"null", b"[]", b"{}", b'"', b"\0", b"\xff", b"9" * 5000, b"\n", b",", b"*a"]
    for _ in range(300):
        mutated = list(pieces)
        for _ in range(rng.randint(1, 2)):
            mutated[rng.randrange(len(mutated))] = rng.choice(odd + pieces[:: len(pieces) // 6])
        make.file(name, b"".join(mutated[: rng.choice([None] * 9 + [rng.randrange(len(mutated))])]))
        try:
            dataset = make.read()
        except FrcnnError as error:
            assert str(make.root) in str(error)
            continue
        describe(dataset)
        for sample in dataset.samples:
            assert (sample.boxes[:, 2:] > sample.boxes[:, :2]).all()
            assert (sample.boxes >= 0).all() and (sample.boxes <= [100, 80, 100, 80]).all()


def test_voc_reads_only_the_objects_own_tags(make, read):
    box = "<bndbox><ymax>{3}</ymax><xmin>{0}</xmin><xmax>{2}</xmax><ymin>{1}</ymin></bndbox>"
    part = f"<part><name>head</name>{box.format(1, 2, 3, 4)}</part><attribute><name>age</name></attribute>"
    objects = [
        f"<object>{part}{box.format(*DOG[1:])}{flag}<name>dog</name></object>"
        for flag in ("<difficult/>", "<difficult>1</difficult>")
    ]
    assert read("a.xml", f"<annotation>{''.join(objects)}</annotation>") == [DOG, DOG]
    assert make.read().samples[0].difficult.tolist() == [False, True]


@pytest.mark.parametrize("encoding", ["GBK", "UTF-16"])
def test_xml_declares_its_encoding(make, encoding):
    make.image("照片.jpg")
    make.voc("照片.xml", [("狗", *DOG[1:])], encoding=encoding)
    assert make.read().classes == ["狗"]


def test_coco_annotations(make):
    make.image("a.jpg")
    annotations = [
        {"image_id": "0", "category_id": 7.0, "bbox": ["10", 20, 40, 40], "area": 900, "iscrowd": True},
        {"image_id": 0, "category_id": 7, "bbox": [], "segmentation": [[10, 20, 50, 30, 20, 60]]},
        {"image_id": 0, "category_id": 7, "bbox": [float("nan"), 20, 40, 40]},
        {"image_id": 0, "category_id": 8, "bbox": [10, 20, 40, 40]},
        {"image_id": 5, "category_id": 7, "bbox": [10, 20, 40, 40]},
        {"image_id": 1, "category_id": 0, "bbox": [1, 2, 3, 4]},
    ]
    make.coco("c.json", ["a.jpg", "a.jpg"], [{"id": 0, "name": "cat"}, {"id": 7, "name": "dog"}], annotations)
    assert sorted(make.boxes()["a.jpg"]) == [("cat", 1, 2, 4, 6), DOG, DOG]
    (sample,) = make.read().samples
    assert (sample.crowd.tolist(), sample.areas.tolist()) == ([True, False, False], [900, 1600, 12])
    assert make.problems() == [("box dropped", "c.json")] * 3


@pytest.mark.parametrize(
    "row",
    [
        "0,0.3,0.5,0.4,0.5",
        "0, 0.3, 0.5, 0.4, 0.5",
        "0 0,3 0,5 0,4 0,5",
        "0;0,3;0,5;0,4;0,5",
        "0.0\t3e-1  .5 0.4 0.5 ",
        "0 0.3 0.5 0.4 0.5 0.97",
        "0 0.1 0.25 0.5 0.3 0.2 0.75",
        "0 0.1 0.25 0.5 0.25 0.5 0.75 0.1 0.75",
    ],
)
def test_yolo_rows(read, row):
    assert read("a.txt", row) == [DOG]
    assert read("a.txt", f"{row}\n1 0.5 0.5 1.0000005 1") == [DOG, ("cat", 0, 0, 100, 80)]


def test_yolo_keypoints(make, read):
    make.file("data.yaml", "names: [dog]\nkpt_shape: [2, 3]")
    assert read("a.txt", "0 0.3 0.5 0.4 0.5 0.9 0.9 2 0.1 0.1 2") == [DOG]


def test_labelme_shapes(make, read):
    shapes = [
        {"shape_type": "rectangle", "points": [[50, 60], [10, 20]]},
        {"shape_type": "rectangle", "points": [[10, 20], [50, 20], [50, 60], [10, 60]]},
        {"shape_type": "circle", "points": [[30, 40], [42, 56]]},
        {"points": [[10, 30], [50, 20], [20, 60]]},
        {"shape_type": "polygon", "group_id": 1, "points": [[10, 20], [15, 20], [15, 25]]},
        {"shape_type": "polygon", "group_id": 1, "points": [[50, 60], [45, 60], [45, 55]]},
        {"shape_type": "point", "points": [[1, 1]]},
    ]
    assert read("a.json", json.dumps({"shapes": [{"label": "dog", **shape} for shape in shapes]})) == [DOG] * 5
    assert make.problems() == [("shape skipped", "a.json")]


def test_cvat_shapes(make, read):
    shapes = """<polygon label="dog" points="10,30;50,20;20,60"/>
        <ellipse label="dog" cx="30" cy="40" rx="20" ry="20"><attribute name="difficult">true</attribute></ellipse>
        <mask label="dog" left="10" top="20" width="40" height="40"/><tag label="day"/>
        <box label="dog" xtl="10" ytl="30" xbr="50" ybr="50" rotation="90"/>"""
    text = f'<annotations><image name="a.jpg" subset="Validation">{shapes}</image></annotations>'
    assert read("annotations.xml", text) == [DOG, DOG, DOG, ("dog", 20, 20, 40, 60)]
    assert make.read().splits["validation"][0].difficult.tolist() == [False, True, False, False]


def test_cvat_tracks(make):
    make.image("images/frame_000003.PNG")
    boxes = "".join(f'<box frame="{3 + i}" outside="{i}" xtl="10" ytl="20" xbr="50" ybr="60"/>' for i in (0, 1))
    make.file("annotations.xml", f'<annotations><track label="dog">{boxes}</track></annotations>')
    assert (make.boxes(), make.problems()) == ({"images/frame_000003.PNG": [DOG]}, [])


@pytest.mark.parametrize(
    "text",
    [
        "filename;class;xmin;ymin;xmax;ymax\na.jpg;dog;10,0;20,00;50;60",
        "Y Max\tX_MAX\tymin\txmin\tLabel\tFile Name\n60\t50\t20\t10\tdog\ta.jpg",
        "My labels, 2024\n\n,,,,,\n" + HEADER + ',,,,,\n"a.jpg", dog ,"10,0",20,50,60\n\n' + HEADER,
        "sep=;\n;filename;class;xmin;ymin;xmax;ymax;\n0;a.jpg;dog;10;20;50;60;",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\ndog,10,20,40,40,a.jpg,100,80",
        "image_id,label,x,y,width,height\na,dog,10,20,40,40",
        "image,label,x_center,y_center,w,h\na.jpg,dog,0.3,0.5,0.4,0.5",
        "ImageID,LabelName,XMin,XMax,YMin,YMax\na,dog,0.1,0.5,0.25,0.75",
        HEADER + ",,px,px,px,px\na.jpg,dog,１０．０,20,50,60",
        "C:\\photos\\a.jpg,10,20,50,60,dog",
    ],
)
def test_csv(make, read, text):
    assert read("labels.csv", text) == [DOG]
    assert make.problems() == []


def test_csv_splits_and_negatives(make):
    for name in "ab":
        make.image(f"{name}.jpg")
    make.file("labels.csv", f"split,{HEADER}TRAIN,a.jpg,dog,10,20,50,60\nval,b.jpg,,,,,\n")
    assert make.splits() == {"train": ["a.jpg"], "val": ["b.jpg"]}
    assert make.boxes() == {"a.jpg": [DOG], "b.jpg": []}


@pytest.mark.parametrize(
    ("cells", "right"),
    [("1,5;2;1.200;60", 1200), ("1.5;2;1,200;60", 1200), ("1,5;2;9,125;60", 9.125), ("1;2;1 200;60", 1200)],
)
def test_csv_numbers_follow_the_files_decimal_mark(make, cells, right):
    make.image("a.jpg", (1500, 80))
    make.file("labels.csv", f"{HEADER.replace(',', ';')}a.jpg;dog;{cells}\n")
    assert np.isclose(make.read().samples[0].boxes[0, 2], right)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "2 0.5 0.5 0.1 0.1", r"a\.txt: class 2 .*classes\.txt \(0 dog, 1 cat\)"),
        ("a.txt", "0 30 40 40 40", r"a\.txt.*pixels"),
        ("a.txt", "dog 0.5 0.5 0.1 0.1", r"a\.txt.*class number"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY e "dog">]><annotation>&e;</annotation>', r"a\.xml.*entities"),
        ("a.xml", "<annotation>" + "<a>" * 999, r"a\.xml.*depth"),
        ("data.yaml", "names: !!python/object/apply:print [1]", r"data\.yaml.*tag"),
        ("data.yaml", "names: " + "[" * 999, r"data\.yaml.*nested"),
        ("coco.json", '{"images": [], "info": ' + "[" * 99_999, r"coco\.json.*nested"),
        ("coco.json", CLEAN["coco.json"][:-9], r"coco\.json.*not valid JSON"),
        ("coco.json", CLEAN["coco.json"].replace("80}", '80}, {"id": 1, "file_name": "b.jpg"}'), "id 1 to two images"),
        ("labels.csv", HEADER + "a.jpg,dog,10,5,20,50,60", "line 2 has 7 cells"),
        ("labels.csv", HEADER + 'a.jpg,dog,10,20,"1,234",60', "line 2.*1,234.*thousands"),
        ("labels.csv", HEADER + "a.jpg,dog,1,2,3,4\n,dog,1,2,3,4", "line 3 names no image"),
        ("labels.csv", "image,label,x,y,w,h\na.jpg,dog,0.3,0.5,0.4,0.5", "corner or the centre"),
    ],
    ids=lambda value: value[:24],
)
def test_refusals(read, name, content, message):
    with pytest.raises(FrcnnError, match=message):
        read(name, content)


@pytest.mark.parametrize(("content", "message"), [("狗\n".encode("gbk"), "UTF-8"), ("cat\n\ndog\n", "line 2 is blank")])
def test_bad_class_lists(make, read, content, message):
    read("a.txt", CLEAN["a.txt"])
    with pytest.raises(FrcnnError, match=rf"classes\.txt.*{message}"):
        read("classes.txt", content)


@pytest.mark.parametrize("name", CLEAN)
def test_size_limits(read, monkeypatch, name):
    monkeypatch.setattr(files, "MAX_MEGABYTES", dict.fromkeys(files.MAX_MEGABYTES, 0.001))
    with pytest.raises(FrcnnError, match=f"{name}.*larger than the limit"):
        read(name, CLEAN[name] + " " * 1000)
