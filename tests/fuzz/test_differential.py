from differential import check_all


def test_random_modules_give_pytorchs_results_or_are_refused():
    counts, faults, _ = check_all(range(150))
    assert not faults, "\n".join(faults)
    # Refusing everything would pass the line above.
    assert all(counts[f"imported from {form}"] > 8 for form in ("trace", "script", "export"))
    assert counts["runs: equal"] > 5 * counts["runs: refused"] and counts["ONNX: equal"] > 150
