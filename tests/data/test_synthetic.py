from sopo import locate
from sopo.data.synthetic import DOMAINS, generate, synthetic_dataset


def test_the_seed_decides_the_examples():
    assert generate(20, 1) == generate(20, 1) != generate(20, 2)


def test_gold_spans_are_exactly_the_claims_that_the_record_does_not_back():
    kinds = set()
    for example in generate(500):
        record = dict(line.split(": ") for line in example.context.splitlines())
        unsupported = []
        for field in DOMAINS[example.task]:
            for value in field.values:
                if field.claim.format(value) in example.response and record.get(field.name) != value:
                    unsupported.append(value)
                    kinds.add("altered" if field.name in record else "added")
        assert sorted(example.quotes) == sorted(unsupported)
        assert locate(example.response, example.quotes).spans == example.spans
        kinds.add(example.task if example.spans else "clean")
    assert kinds == {"altered", "added", "clean", *DOMAINS}


def test_no_test_record_is_trained_on():
    dataset = synthetic_dataset()
    train, test = (
        {frozenset(e.context.splitlines()) for e in part} for part in (dataset.train, dataset.test)
    )
    assert not train & test
