"""Running a detector over a dataset, to score it."""

from frcnn.data.dataset import Dataset
from frcnn.data.images import read_sample
from frcnn.detector import Detector
from frcnn.errors import FrcnnError
from frcnn.evaluation import Metric
from frcnn.evaluation.fairness import images_to_score, in_classes
from frcnn.evaluation.review import Review
from frcnn.prefetch import prefetched
from frcnn.terminal import say, tracked


def reviewed(detector: Detector, dataset: Dataset, split: str | None, metric: Metric = "coco") -> Review:
    truth = images_to_score(dataset, split, detector.seen.training, detector.seen.validation)
    if known := sum(sample.fingerprint in detector.seen.training for sample in truth):
        say(f"The model was trained on {known:,} of these {len(truth):,} images, so its score here flatters it.")
    if unknown := [name for name in dataset.classes if name not in detector.classes]:
        if unknown == dataset.classes:
            names = ", ".join(detector.classes)
            raise FrcnnError(f"The model knows none of the classes in {dataset.root}. It has: {names}.")
        say(f"The model does not know these classes, so they score 0: {', '.join(unknown)}")
    results = []
    for sample, image in tracked(prefetched(read_sample, truth, lambda read: read[1].size), len(truth)):
        found, evidence = detector.examine(in_classes(sample, dataset.classes, detector.classes), image)
        found = in_classes(found, detector.classes, dataset.classes)
        results.append((sample, found.where(found.labels >= 0), evidence))
    read, predictions, seen = zip(*results, strict=True)
    return Review(read, predictions, seen, dataset.classes, detector.model.config, detector.threshold, metric)
