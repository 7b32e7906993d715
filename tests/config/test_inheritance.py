def test_camera_overrides_detect_key_by_key(load_text):
    config = load_text(
        "detect: {min_score: 0.3, iou: 0.4, labels: [car]}\n"
        "cameras:\n  a: &a {source: x, detect: {iou: 0.7, labels: null}}\n  b: {<<: *a, fps: 1}"
    )
    detect = config.cameras["b"].detect
    assert (detect.min_score, detect.iou, detect.labels) == (0.3, 0.7, None)


def test_label_filter_precedence(load_text):
    config = load_text(
        "detect:\n  min_score: 0.2\n  max_area: 0.9\n"
        "  labels: {person: {min_score: 0.95, max_ratio: 1}}\n"
        "cameras:\n"
        "  a: {source: x, detect: {min_score: 0.3, labels: [Person, car]}}\n"
        "  b: {source: x, detect: {labels: {person: {max_ratio: 2}}}}\n"
        "  c: {source: x, detect: {max_area: 0.5}}"
    )
    actual = {
        (name, label): (each.min_score, each.max_ratio, each.max_area)
        for name, camera in config.cameras.items()
        for label, each in camera.detect.labels.items()
    }
    assert actual == {
        ("a", "Person"): (0.95, 1, 0.9),
        ("a", "car"): (0.3, None, 0.9),
        ("b", "person"): (0.95, 2, 0.9),
        ("c", "person"): (0.95, 1, 0.5),
    }


def test_explicit_default_differs_from_an_inherited_value(load_text):
    inherited = load_text("detect: {min_score: 0.8, labels: [person]}")
    explicit = load_text("detect: {min_score: 0.8, labels: {person: {min_score: 0.5}}}")
    assert inherited.detect != explicit.detect


def test_contradictory_inherited_values_are_rejected(get_load_error):
    text = "detect: {min_area: 0.5}\ncameras:\n  a: {source: x, detect: {max_area: 0.1}}"
    assert get_load_error(text).startswith("edged.yaml:3: cameras.a.detect.min_area: 0.5 is above")
    text = "detect:\n  min_ratio: 2\n  labels:\n    car: {max_ratio: 1}"
    assert get_load_error(text).startswith("edged.yaml:4: detect.labels.car.min_ratio: 2 is above")
