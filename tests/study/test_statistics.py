import pandas as pd
import pytest
from scipy import stats

from mvmiss.study import statistics
from mvmiss.views.metrics import calibration_error


def test_the_paired_test():
    first, second = [0.8, 0.7, 0.9, 0.85], [0.7, 0.72, 0.8, 0.8]
    assert statistics.paired_t_test(first, second) == pytest.approx(stats.ttest_rel(first, second).pvalue)
    assert statistics.paired_t_test(first, first) == 1


def test_calibration_error_by_hand():
    error = calibration_error([1.0, 0.9, 0.65, 0.65, 0.65], [1, 1, 1, 0, 0])
    assert error == pytest.approx(2 / 5 * 0.05 + 3 / 5 * (0.65 - 1 / 3))


def test_a_summary_gives_mean_and_deviation():
    rows = pd.DataFrame({"view": "air", "method": ["a", "a", "b"], "F1": [0.5, 0.7, 0.9]})
    assert statistics.summary(rows, "F1", "view", "method").iloc[0].tolist() == ["air", "0.600 ± 0.141", "0.900"]
