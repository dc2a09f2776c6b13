"""Small files in the layouts that zero-shot classification reads."""

import gzip

import numpy as np
from scipy.io import savemat

from pointflow.config.classes import SPLITS
from pointflow.data.demo.furniture import chair
from pointflow.data.formats import write_off

MCGILL_FOLDERS = (
    "ants birds crabs dinosaurs dolphins fishes four hands octopus pliers snakes spectacles "
    "spiders teddy humans chairs"
)
SHREC_CLASSES = (
    "alien ants bird1 bird2 camel cat dinosaur dog1 dog2 glasses gorilla hand horse paper octopus "
    "pliers rabbit scissor shark snake spider flamingo Aligator Bull Deer Elephant Frog Giraffe "
    "Kangaroo Mouse Ring Robot Tortoise"
)
SEEN = ["airplane", "bench", "flower_pot", "lamp"]


def mesh(seed):
    return chair(np.random.default_rng(seed)).mesh()


def ply_bytes(seed):
    vertices, triangles = mesh(seed)
    lines = ["ply", "format ascii 1.0", f"element vertex {len(vertices)}"]
    lines += [f"property float {axis}" for axis in "xyz"]
    lines += [f"element face {len(triangles)}", "property list uchar int vertex_indices"]
    lines += ["end_header", *(" ".join(map(str, each)) for each in vertices)]
    return "\n".join([*lines, *(f"3 {a} {b} {c}" for a, b, c in triangles), ""]).encode()


def write_mcgill(raw):
    """Each class has one mesh twice: plain and gzipped."""
    for seed, name in enumerate(MCGILL_FOLDERS.split()):
        (folder := raw / "articulated" / f"{name}Ply").mkdir(parents=True)
        (folder / "1.ply").write_bytes(ply_bytes(seed))
        (folder / "b2.ply.gz").write_bytes(gzip.compress(ply_bytes(seed)))


def write_shrec2015(raw):
    """Class k has the meshes k and k + 33."""
    classes = SHREC_CLASSES.split()
    lines = ["PSB 1", f"{len(classes)} {2 * len(classes)}"]
    for folder in ("SHREC15NonRigidTestDB", "SHREC15_Non-rigid_ToolKit"):
        (raw / folder).mkdir(parents=True)
    for label, name in enumerate(classes):
        ids = [label, label + len(classes)]
        lines += ["", f"{name} 0 2", *map(str, ids)]
        for id_ in ids:
            write_off(raw / f"SHREC15NonRigidTestDB/T{id_}.off", *mesh(id_))
    (raw / "SHREC15_Non-rigid_ToolKit/test.cla").write_text("\n".join(lines))


def write_modelnet(raw):
    """ModelNet10's classes and four others."""
    for label, name in enumerate([*SEEN, *SPLITS["modelnet10"].split()]):
        for number, split in enumerate(["train", "train", "train", "test"]):
            (raw / name / split).mkdir(parents=True, exist_ok=True)
            write_off(raw / name / split / f"{name}_{number}.off", *mesh([label, number]))


def word2vec_bytes(vectors, after=b"\n"):
    width = len(next(iter(vectors.values())))
    rows = (f"{word} ".encode() + np.array(row, "<f4").tobytes() for word, row in vectors.items())
    return f"{len(vectors)} {width}\n".encode() + b"".join(row + after for row in rows)


def glove_bytes(vectors):
    return "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in vectors.items()).encode()


def write_preset_inputs(root):
    """Everything under data/raw that the zero-shot presets name."""
    raw = root / "data/raw"
    write_modelnet(raw / "ModelNet40")
    write_mcgill(raw / "McGill")
    write_shrec2015(raw / "SHREC2015")
    words = sorted({*SEEN, *" ".join(SPLITS.values()).split()})
    matrix = np.random.default_rng(0).normal(size=(len(words), 300))
    vectors = dict(zip(words, matrix, strict=True))
    (folder := raw / "vectors").mkdir()
    (folder / "GoogleNews-vectors-negative300.bin").write_bytes(word2vec_bytes(vectors))
    (folder / "glove.6B.300d.txt").write_bytes(glove_bytes(vectors))
    (folder / "modelnet40_class_names.txt").write_text("\n".join(words))
    for embedding in ("w2v", "glove"):
        savemat(folder / f"ModelNet40_{embedding}.mat", {"word": matrix})
