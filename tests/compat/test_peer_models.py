"""Models cross to and from TensorLy, pyttb and TLViz."""

import numpy as np
import pytest
import pyttb
import tensorly
import tlviz
from support import assert_close, draw_factors, full, planted
from tensorly import decomposition

import fastcpd as fc

RNG, SHAPE = np.random.default_rng(0), (4, 5, 6)
WEIGHTS, CORE, FACTORS = RNG.random(3), RNG.random((3, 3, 3)), draw_factors(RNG, SHAPE, 3)
CP_TENSOR, TUCKER_TENSOR = full((WEIGHTS, FACTORS)), np.einsum("abc,ia,jb,kc->ijk", CORE, *FACTORS)
CP_MODELS = {
    "ours": fc.CPModel(WEIGHTS, FACTORS),
    "TensorLy": tensorly.cp_tensor.CPTensor((WEIGHTS, FACTORS)),
    "pyttb": pyttb.ktensor(FACTORS, WEIGHTS),
}
TUCKER_MODELS = {
    "our Tucker": fc.TuckerModel(CORE, FACTORS),
    "TensorLy's Tucker": tensorly.tucker_tensor.TuckerTensor((CORE, FACTORS)),
    "pyttb's Tucker": pyttb.ttensor(pyttb.tensor(CORE), FACTORS),
    "pyttb's with a sparse core": pyttb.ttensor(pyttb.tensor(CORE).to_sptensor(), FACTORS),
}
MODELS = CP_MODELS | TUCKER_MODELS


@pytest.mark.parametrize("name", MODELS)
def test_theirs_in_our_kernels(name):
    model, tensor, others = MODELS[name], CP_TENSOR if name in CP_MODELS else TUCKER_TENSOR, draw_factors(RNG, SHAPE, 2)
    assert_close(fc.to_tensor(model), tensor)
    assert_close(fc.predict(model, [[3, 0, 5]]), tensor[3, :1, 5])
    for mode in range(3):
        expected = fc.mttkrp(tensor, FACTORS, mode, WEIGHTS if name in CP_MODELS else None)
        assert_close(fc.mttkrp(tensor, model, mode), expected)
        assert_close(fc.mttkrp(tensor, model, mode, [1, 2, 3]), expected * [1, 2, 3])
        assert_close(fc.mttkrp(model, others, mode, [2, 3]), fc.mttkrp(tensor, others, mode, [2, 3]))


def test_a_plain_pair_is_told_from_two_factors():
    matrix, factors = CP_TENSOR[:, :, 0], FACTORS[:2]
    assert_close(fc.mttkrp(matrix, (WEIGHTS, factors), 0), matrix @ factors[1] * WEIGHTS)
    assert_close(fc.mttkrp(matrix, (None, factors), 0), matrix @ factors[1])
    assert_close(fc.mttkrp(matrix, (None, factors[1].tolist()), 0), matrix @ factors[1])
    assert_close(fc.to_tensor((None, FACTORS)), full((np.ones(3), FACTORS)))


@pytest.mark.parametrize("name", CP_MODELS)
def test_theirs_as_a_start(name):
    assert_close(fc.to_tensor(fc.cp(CP_TENSOR, 3, init=CP_MODELS[name], tol=0, max_iter=0).model), CP_TENSOR)


def test_ours_in_tensorly():
    model = fc.cp(CP_TENSOR, 3, init=CP_MODELS["ours"]).model
    assert_close(tensorly.cp_to_tensor(model), fc.to_tensor(model))
    assert_close(tensorly.tucker_to_tensor(TUCKER_MODELS["our Tucker"]), TUCKER_TENSOR)
    for solver in decomposition.parafac, decomposition.non_negative_parafac_hals:
        assert_close(tensorly.cp_to_tensor(solver(CP_TENSOR, 3, init=model, n_iter_max=0)), fc.to_tensor(model))


def test_ours_in_tlviz():
    tensor = planted((10, 11, 12), 3, noise=0.01)
    fit = fc.cp(tensor, 3)
    assert tlviz.model_evaluation.fit(fit.model, tensor) == pytest.approx(fit.explained_variance, rel=1e-12)
    assert tlviz.model_evaluation.core_consistency(fit.model, tensor) > 95
    assert tlviz.factor_tools.factor_match_score(fit.model, fit.model) == pytest.approx(1, rel=1e-12)
    assert_close(tlviz.utils.cp_to_tensor(tlviz.postprocessing.postprocess(fit.model, tensor)), fc.to_tensor(fit.model))
    assert_close(tlviz.utils.tucker_to_tensor(TUCKER_MODELS["our Tucker"]), TUCKER_TENSOR)
    assert tlviz.outliers.compute_outlier_info(fit.model, tensor).shape == (10, 2)
