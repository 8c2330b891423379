"""The public signatures repeat options so that help() and mypy show them. These tests keep the copies consistent."""

import inspect

import ewaldine


def get_defaults(function):
    return {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}


def test_enqueue_has_every_option_of_plan_compute():
    assert get_defaults(ewaldine.Plan.compute).items() <= get_defaults(ewaldine.Plan.enqueue).items()


def test_compute_has_the_options_of_plan_compute_that_apply_to_one_call():
    expected = get_defaults(ewaldine.Plan.compute)
    for name in ("self", "accumulate", "same_atoms_differ"):
        del expected[name]
    assert expected.items() <= get_defaults(ewaldine.compute).items()
