"""A trained run's belief trees as a detector: it flags the sentences that they find unlikely."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from sopo.config_files import read_config
from sopo.core.concurrency import gather
from sopo.core.detection import Detection, Judged, failed, scored
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.verdicts import judged_spans
from sopo.models.identity import identities
from sopo.models.kinds import refuse_options
from sopo.models.predictor import Recognised
from sopo.models.spec import ModelSpec
from sopo.recipes.btprop.calibration import Calibration
from sopo.recipes.btprop.corpus import Corpus
from sopo.recipes.btprop.scoring import open_edges, open_grower
from sopo.recipes.btprop.tree import posterior
from sopo.recipes.config import BtpropConfig
from sopo.training.run.folder import RunFolder


def recognise_trees(spec: ModelSpec) -> Recognised:
    """Read a finished run's settings and calibration, without loading its models."""
    refuse_options(spec, "a belief tree", "prompt", "precision")
    folder = Path(spec.model)
    config = read_config(BtpropConfig, folder / "config.toml")
    generator = RunFolder(folder / "generator").model
    fit = Calibration.read(folder, config.judge)
    threshold = fit.threshold if spec.threshold is None else spec.threshold
    settings = {"generator": identities(str(generator))[0].weights, **asdict(fit), "threshold": threshold}
    return Recognised(settings, partial(TreePredictor, config, generator, fit, threshold))


class TreePredictor:
    def __init__(
        self, config: BtpropConfig, generator: Path, fit: Calibration, threshold: float, _: ModelSpec
    ) -> None:
        self._pages = config.btprop.pages
        self._whole_contexts = config.btprop.whole_contexts
        self._fit = fit
        self._threshold = threshold
        # A judge is checked in an event loop of its own, and the caller may be inside one, as a notebook is.
        with ThreadPoolExecutor(1) as thread:
            edges = thread.submit(open_edges, config).result()
        self._grower = open_grower(config, edges, generator, None)

    async def predict(self, example: Example, seed: int, group: str = "") -> Detection:
        """Judge each sentence against the passages that match it best, as in training."""
        pages = [example.context] if self._whole_contexts else example.passages
        try:
            corpus = Corpus({str(number): text for number, text in enumerate(pages)})
        except InputError:
            return failed("input", "the context holds no words to search")
        sentences = judged_spans(example.response)
        claims = []
        for start, end in sentences:
            sentence = example.response[start:end]
            found = corpus.search(f"{example.question or ''} {sentence}", self._pages)
            evidence = "\n\n".join(corpus.pages[page] for page in found) or example.context
            claims.append(replace(example, context=evidence, response=sentence))
        trees = await gather(self._grower.grow(claim) for claim in claims)
        judged = []
        for span, claim, grown in zip(sentences, claims, trees, strict=True):
            if not grown.root or grown.unjudged:
                cause = self._grower.edges.judge.causes.get(claim.response, "its tree lacks a statement")
                return failed("request", f"the sentence at {span.start} got no verdict: {cause}")
            belief = self._fit.blend(grown.root.score, posterior(grown.root, self._fit.emissions))
            judged.append(scored(example.response, span, 1 - belief))
        return Judged.of([each for each in judged if each.agreement >= self._threshold], judged)
