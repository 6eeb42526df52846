import numpy as np

from rop_worker.grading.structures import find_structures


def test_a_speck_far_from_the_ridge_is_not_ridge_but_a_second_stretch_is():
    probabilities = np.zeros((512, 512, 3), np.float32)
    probabilities[50:250, 400:412, 0] = probabilities[300:400, 400:412, 0] = probabilities[250:265, 100:112, 0] = 0.9
    ridge = find_structures(probabilities).ridge
    assert (ridge[100, 405], ridge[350, 405], ridge[255, 105]) == (True, True, False)


def test_there_is_one_disc_at_most():
    probabilities = np.zeros((512, 512, 3), np.float32)
    assert find_structures(probabilities).disc_circle is None
    probabilities[100:141, 200:241, 2] = probabilities[300:320, 300:320, 2] = 0.9
    assert find_structures(probabilities).disc_circle.centre == (220, 120)
