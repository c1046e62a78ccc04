"""The default pipeline's parts: each fast kernel against a naive twin, and its training."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

import desc3d
from conftest import write_ply
from desc3d.datasets import open_dataset
from desc3d.geometry import (
    Patches,
    Refinement,
    Scan,
    clearance,
    coarse_surface,
    make_pose,
    move,
    pose_error,
    poses_from_moments,
    random_rotation,
    range_image,
    sorted_cells,
)
from desc3d.geometry.surface import make_surface, nearest, with_normals
from desc3d.interfaces import Level, Matches, Verification
from desc3d.progress import progress_bar
from desc3d.registration.focus import focused, is_worthwhile
from desc3d.training import loop, verifier_fit
from desc3d.training.optimiser import Optimiser
from desc3d.training.pairing import Paired
from desc3d_plugins.datasets.simulated.parts import Parts
from desc3d_plugins.datasets.simulated.sites import Sites
from desc3d_plugins.datasets.simulated.worlds import Worlds
from desc3d_plugins.poolers.maxmean import _MaxMean
from desc3d_plugins.solvers import consensus
from desc3d_plugins.verifiers import learned
from desc3d_plugins.verifiers.learned import network
from desc3d_plugins.verifiers.learned.features import SIGNS
from desc3d_plugins.verifiers.learned.network import Network


def naive_cylinder(offsets, azimuths, rings, heights):
    cells = np.zeros((azimuths, rings, heights))
    for x, y, z in offsets:
        turn = np.arctan2(y, x) / (2 * np.pi) * azimuths
        ring = np.clip(np.hypot(x, y) * rings - 0.5, 0, rings - 1)
        height = np.clip((1.25 * z / (abs(z) + 0.25) + 1) / 2 * heights - 0.5, 0, heights - 1)
        gaps = (np.arange(azimuths) - turn + azimuths / 2) % azimuths - azimuths / 2
        gaps = gaps, np.arange(rings) - ring, np.arange(heights) - height
        cells += np.einsum("a,r,h->arh", *((1 - abs(gap)).clip(0) for gap in gaps))
    weight = np.square(1 - np.square(offsets).sum(1)).sum()
    return (cells * azimuths * rings / 3 / weight).reshape(azimuths, -1)


def test_axis_and_cylinder(room):
    scan, stages = Scan(room[0], 0.5, 1 / 15), desc3d.compose("axis+cylinder").stages
    centres = (scan.points[::1500] + 0.01).astype(np.float32)  # a point on the axis has no azimuth
    frames = stages["axis_0"].from_patches(Patches(scan, centres))[0].numpy()
    signals = stages["cylinder_0"](Patches(scan, centres, frames)).numpy()
    for centre, frame, signal in zip(centres, frames, signals, strict=True):
        supports = [(scan.downsampled(reach / 9) - centre) / reach for reach in (0.55, 1.3, 2.8)]
        supports = [offsets[np.linalg.norm(offsets, axis=1) <= 1] for offsets in supports]
        weights = [np.square(1 - np.linalg.norm(offsets, axis=1)) for offsets in supports]
        normal = np.linalg.eigh(np.cov(supports[0].T, aweights=weights[0]))[1][:, 0]
        mass = sum(np.average(supports[level], 0, weights[level]) for level in (0, 1))
        np.testing.assert_allclose(frame[:, 2], normal * np.sign(normal @ mass), atol=1e-3)
        expected = np.hstack([naive_cylinder(offsets @ frame, 12, 5, 8) for offsets in supports])
        np.testing.assert_allclose(signal**2, expected, atol=0.01 * expected.max())


def test_rolling_the_ring_rolls_its_code():
    encoder, ring = desc3d.compose("circular").stages["circular_0"], torch.rand(3, 12, 120)
    torch.testing.assert_close(encoder(ring.roll(5, 1)), encoder(ring).roll(5, 1))


def test_descriptors_ignore_pose_and_unit(room):
    rows, pose = np.arange(0, 6000, 20), make_pose(random_rotation(np.random.default_rng(0)), np.array([1e6, 0, 5]))
    before, after = (desc3d.describe(points, rows).descriptors for points in (room[0], 1000 * move(room[0], pose)))
    assert np.quantile(np.linalg.norm(before - after, axis=1), 0.95) < 0.03


def test_maxmean_and_its_gradient():
    members = torch.rand(4, 6, 5).round(decimals=1).requires_grad_()  # with ties
    results, weights = (_MaxMean.call(members), torch.cat([members.amax(1), members.mean(1)], 1)), torch.rand(4, 10)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad((weights * result).sum(), members) for result in results))


@pytest.mark.parametrize("distinct", [1, 50, 100_000])
def test_sorted_cells(distinct):
    rng = np.random.default_rng(0)
    keys = rng.choice(rng.integers(2**62, size=distinct), 100_000)
    for ours, theirs in zip(sorted_cells(keys), np.unique(keys, return_inverse=True), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_nearest_points_and_normals():
    rng = np.random.default_rng(0)
    surface = with_normals(make_surface(np.vstack([rng.normal(size=(3000, 3)) * [1, 1, 0.1], [[1e12, 0, -1e12]]]), 0.3))
    places, tree = rng.normal(size=(500, 3)) * [1, 1, 0.3], KDTree(surface.points)
    distances, rows = tree.query(places, distance_upper_bound=0.25)
    assert [nearest(surface, tuple(place), 0.25) for place in places] == list(np.where(np.isinf(distances), -1, rows))
    for row in np.argsort(np.linalg.norm(surface.points, axis=1))[:1000:50]:
        offsets = surface.points[tree.query_ball_point(surface.points[row], 0.3)] - surface.points[row]
        values, axes = np.linalg.eigh(np.cov(offsets.T, aweights=1 - np.square(offsets / 0.3).sum(1)))
        assert abs(axes[:, 0] @ surface.normals[row]) > 0.9999
        assert surface.variation[row] == pytest.approx(values[0] / values.sum(), abs=1e-4)


@pytest.mark.parametrize("noise", [0.0005, 0.005])
def test_the_pose_is_refined_below_the_noise(noise):
    rng = np.random.default_rng(0)

    def hills():
        x, y = rng.uniform(-2, 2, (2, 30_000))
        return np.c_[x, y, 0.2 * np.sin(2 * x) * np.cos(3 * y + x)] + rng.normal(0, noise, (30_000, 3))

    source, target = Scan(hills(), 0.5, 1 / 15), Scan(hills(), 0.5, 1 / 15)
    truth = make_pose(None, target.to_local(source.centre))
    refiner, rough = desc3d.compose().refiner, make_pose(None, np.array([0.1, -0.1, 0.05])) @ truth
    (pose,) = refiner.refine(source, target, refiner.refine_coarsely(source, target, rough[None], 800, 20).poses).poses
    assert (
        0.5 * np.linalg.norm(move(source.points, pose) - move(source.points, truth), axis=1).mean() < 0.0005 + noise / 3
    )


@pytest.mark.parametrize("members", [5, 12])
def test_the_ring_is_convolved_alike_by_frequency(members):
    spec = {"stages": [{"cylinder": {"azimuths": members}}, {"circular": {"width": 8, "size": 8}}]}
    encoder = desc3d.compose(spec).stages["circular_0"]
    ring = torch.randn(7, *encoder.given.shape, generator=torch.Generator().manual_seed(0))
    outcomes = []
    for dtype in torch.float32, torch.float64:  # only the first goes through the transform
        code = encoder.to(dtype)(ring.to(dtype))
        gradients = torch.autograd.grad(code.square().mean(), list(encoder.parameters()))
        outcomes.append([each.float() for each in (code, *gradients)])
    torch.testing.assert_close(*outcomes, atol=1e-5, rtol=1e-4)


def test_compatibility():
    rng = np.random.default_rng(0)
    a, b, m, n = rng.normal(size=(4, 300, 3))
    m, n = (axes / np.linalg.norm(axes, axis=1, keepdims=True) for axes in (m, n))
    bits = np.zeros((300, 5), np.uint64)
    columns = np.ascontiguousarray(np.c_[a, b, m, n, heights := 0.3 * rng.normal(size=300)].T, np.float32)
    consensus._compatible(0, 300, columns, 0.25, bits.view(np.uint8), np.empty(40, np.uint64))

    def measures(points, axes):
        lines = points - points[:, None]
        along = [(lines * each).sum(2) for each in (axes[:, None], axes, np.cross(axes[:, None], axes))]
        return np.array([np.linalg.norm(lines, axis=2), axes @ axes.T, *along])

    here, gaps = measures(a, m)[0], abs(measures(a, m) - measures(b, n))
    expected = (gaps[0] < 0.25) & (here > 0.375) & (gaps[1] < 0.4) & (gaps[2:] < 0.4 * here + 0.25).all(0)
    expected &= abs(heights - heights[:, None]) < 0.1 * here + 0.25
    assert expected.any()
    np.testing.assert_array_equal(np.unpackbits(bits.view(np.uint8), axis=1, bitorder="little")[:, :300], expected)


def test_consensus_finds_a_pose_that_one_match_in_a_hundred_agrees_with():
    rng = np.random.default_rng(0)
    source, target = rng.uniform(-5, 5, (2, 3000, 3))
    truth, frames = make_pose(random_rotation(rng), rng.normal(size=3)), np.zeros((3000, 3, 3), np.float32)
    target[::100] = move(source[::100], truth) + rng.normal(0, 0.04, (30, 3))
    solver = consensus.Consensus(consensus.Consensus.Config())
    angle, distance = pose_error(solver.solve(Matches(source, target, frames, frames), 0.25, rng), truth, np.zeros(3))
    assert angle < 1 and distance < 0.05


def test_free_space_lies_between_the_sensor_and_the_scan():
    scan = Scan(open_dataset(None)[19].cloud(0), 0.5, 1 / 15)
    seen, points = range_image(scan), coarse_surface(scan).points[::20]
    nearer, on, further = (
        np.array([clearance(seen, tuple(scan.origin + share * (point - scan.origin)))[0] for point in points])
        for share in (0.4, 1, 1.3)
    )
    assert np.mean(nearer > 1) > 0.9 and np.all(on < 1e-3) and np.all(further < -1)


def test_a_range_image_stores_and_knows_only_the_directions_that_were_seen():
    cloud = open_dataset(None)[19].cloud(0)
    scan = Scan(desc3d.Cloud(cloud.points, viewpoint=np.zeros(3)), 0.5, 1 / 15)
    seen = range_image(scan)
    behind = [clearance(seen, tuple(2 * seen.sensor - point)) for point in coarse_surface(scan).points[::20]]
    assert np.isnan(behind).all() and len(seen.ranges) < seen.tiles.size / 3


def test_the_verifier_learns_odds_that_more_support_never_lowers():
    rng, fitted = np.random.default_rng(0), Network(SIGNS)
    lists = rng.normal(size=(300, 5, len(SIGNS)))
    fitted.fit([{"features": x, "right": (x[:, 0] == x[:, 0].max()) & (x[:, 0] > 1)} for x in lists], 0)
    probes = rng.normal(size=(50, len(SIGNS)))
    odds = np.array([fitted.log_odds(np.c_[np.full(50, support), probes[:, 1:]]) for support in (-1, 0, 1, 2.5, 100)])
    assert (np.diff(odds, axis=0) >= 0).all() and np.median(odds[1]) < 0 < np.median(odds[3])


@pytest.mark.parametrize(("dataset", "kind"), [(each, kind) for each in (Worlds, Sites, Parts) for kind in each.makers])
def test_the_poses_of_simulated_pairs_are_true(dataset, kind):
    scene = dataset(dataset.Config(kinds=[kind]))[0]
    source, tree = scene.cloud(1).points, KDTree(scene.cloud(0).points)
    spacing = np.median(tree.query(tree.data[::10], 2)[0][:, 1])
    for pair in scene.pairs:
        assert np.quantile(tree.query(move(source[::3], pair.pose))[0], 0.05) < 1.5 * spacing


def test_training_fits_the_verifier_and_stores_it(tmp_path, monkeypatch, room):
    monkeypatch.setattr(loop, "_FEWEST_VERIFIER_PAIRS", 1)
    spec = {
        "stages": ["axis", "cylinder", {"circular": {"width": 16, "size": 32}}, "maxmean", "embedding"],
        "solver": {"cascade": {"steps": [{"voxel": 0.5}]}},
        "train": {"steps": 12, "batch": 64, "sources": 1, "optimiser": "muon", "solver_pairs": 1},
    }
    assert not desc3d.compose(spec).verifier.fitted
    assert desc3d.train(spec, tmp_path / "model.safetensors").verifier.fitted
    assert desc3d.register(*room[:2], tmp_path / "model.safetensors").matches < 1000


def test_an_interrupted_fit_of_the_verifier_resumes_to_the_same_file(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_FEWEST_VERIFIER_PAIRS", 1)
    monkeypatch.setattr(verifier_fit, "_CASES_A_FILE", 2)
    monkeypatch.setattr(network, "_STEPS", 5)
    monkeypatch.setattr(learned, "_FEWEST_SAMPLES", 1)
    spec = {
        "stages": ["axis", "cylinder", {"circular": {"width": 8, "size": 8}}, "maxmean", "embedding"],
        "solver": {"cascade": {"steps": [{"voxel": 0.5}]}},
        "train": {"steps": 1, "batch": 8, "sources": 1, "solver_pairs": 4, "verifier_data": ["parts"]},
    }
    spec["train"]["instance_data"] = "clutter"
    desc3d.train(spec, tmp_path / "unbroken.safetensors", "shapes")
    sampled, samples_of = [], verifier_fit._samples_of

    def interrupted(pipeline, datasets, index):
        sampled.append(index)
        if len(sampled) == 3:
            raise OSError("interrupted")
        return samples_of(pipeline, datasets, index)

    monkeypatch.setattr(verifier_fit, "_samples_of", interrupted)
    with pytest.raises(OSError, match="interrupted"):
        desc3d.train(spec, tmp_path / "resumed.safetensors", "shapes")
    verifier = desc3d.train(spec, tmp_path / "resumed.safetensors", "shapes").verifier
    assert verifier.fitted and verifier.verifies_instances and verifier.pointnet.fitted
    assert sampled.count(0) == sampled.count(1) == 1 and not list(tmp_path.glob("*.run/*.safetensors"))
    assert (tmp_path / "resumed.safetensors").read_bytes() == (tmp_path / "unbroken.safetensors").read_bytes()


def test_a_verifier_that_was_fitted_to_fewer_features_keeps_its_odds():
    rng, wide = torch.Generator().manual_seed(0), Network(SIGNS)
    old = {"statistics": torch.tensor([-9, 9, 0.5, 2.0])[:, None].repeat(1, 32)}
    old |= {"first": torch.randn(4, 33, 17, generator=rng), "last": torch.rand(4, 16, 1, generator=rng)}
    wide.load_state_dict(dict(old))
    features = np.random.default_rng(0).normal(size=(5, len(SIGNS)))
    sums = np.c_[(features[:, :32] - 0.5) / 2, np.ones(5)] @ old["first"].numpy()
    expected = (sums[..., :1] + np.tanh(sums[..., 1:]) @ old["last"].numpy()).mean(0)[:, 0]
    np.testing.assert_allclose(wide.log_odds(features), expected, atol=1e-5)


def test_a_large_scan_is_described_only_around_the_likeliest_poses():
    rng = np.random.default_rng(0)
    small, large = rng.uniform(-1, 1, (500, 3)), rng.uniform(-5, 5, (50_000, 3))
    poses = np.array([make_pose(None, place) for place in rng.uniform(-4, 4, (64, 3))])
    earlier = Verification(None, Refinement(poses, None, None), np.arange(64) / 64)
    kept = focused(Level(small, large), earlier).target
    assert 4000 <= len(kept) < 5000 and KDTree(kept).query(move(0.5 * small, poses[-1]))[0].max() < 0.4
    backwards = Verification(None, Refinement(np.linalg.inv(poses), None, None), earlier.confidences)
    np.testing.assert_array_equal(focused(Level(large, small), backwards).source, kept)


@pytest.mark.parametrize(
    ("sizes", "confidence", "tried"),
    [
        ((3000, 4000), 0.1, ["zoomed"]),
        ((3000, 4000), 0.6, ["zoomed"]),
        ((1000, 30_000), 0.1, ["focused", "zoomed"]),
        ((30_000, 1000), 0.6, ["focused"]),
    ],
)
def test_the_later_levels_depend_on_the_scans_sizes(sizes, confidence, tried):
    keypoints = [np.zeros((size, 3)) for size in sizes]
    levels = {"focused": Level(*keypoints, focused=True), "zoomed": Level(*keypoints, 0.5)}
    earlier = Verification(SimpleNamespace(thorough=True), None, np.array([confidence]))
    assert [name for name, level in levels.items() if is_worthwhile(level, earlier)] == tried
    assert all(is_worthwhile(level, None) for level in levels.values())


def test_features_of_the_first_release_name_their_preset(room):
    stored = desc3d.describe(room[0], 10, "default-0.1")
    assert stored.model == "5d187c0f17ce07dfd6d29e54199059d3648e42c17d4baaa2187aaa1b9953adc6"  # as 0.1.0 wrote it
    with pytest.raises(desc3d.InputError, match=r"'default-0\.1'.*'default'"):
        desc3d.match(stored, desc3d.describe(room[0], 10))
    assert desc3d.register(*room[:2], "default-0.1").success


def test_fine_tuning_can_refit_the_verifier_of_pairs_and_keeps_those_that_read_no_descriptors(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_FEWEST_VERIFIER_PAIRS", 1)
    monkeypatch.setattr(network, "_STEPS", 5)
    monkeypatch.setattr(learned, "_FEWEST_SAMPLES", 1)
    settings = {"steps": 1, "batch": 8, "sources": 1, "solver_pairs": 2, "verifier_data": ["simulated"]}
    tuned = desc3d.train("default-0.1", tmp_path / "a.safetensors", fine_tune=True, refit_verifier=True, **settings)
    before, after = desc3d.compose("default-0.1").verifier, tuned.verifier
    assert torch.equal(before.instance.first, after.instance.first)
    assert torch.equal(before.geometric.first, after.geometric.first)
    assert after.fitted and not torch.equal(before.network.first, after.network.first)
    assert after.pointnet.fitted and not before.pointnet.fitted
    again = desc3d.train(tuned, tmp_path / "b.safetensors", fine_tune=True, refit_verifier=True, seed=1, **settings)
    assert torch.equal(again.verifier.pointnet.layer0, after.pointnet.layer0)


def test_the_usual_settings_fit_a_verifier_and_a_shorter_run_says_that_it_did_not(desc):
    usual = desc3d.compose("cylinder+cascade").spec.train
    assert usual.steps * usual.solver_pairs >= loop._FEWEST_VERIFIER_PAIRS
    short = desc("compose", "cylinder+cascade", "--train", "--data", "shapes", "--steps", 1, "--batch", 2)
    assert short.returncode == 0 and "'learned' stays unfitted" in short.stderr


def test_muon_resumes_with_its_momentum():
    spec = {"stages": ["points", {"mlp": {"widths": [4, 4]}}], "train": {"optimiser": "muon"}}
    unbroken, resumed = desc3d.compose(spec), desc3d.compose(spec)

    def step(model, optimiser, number):
        optimiser.step(sum((number + 1) * (weight - number).square().sum() for weight in model.parameters()), number)

    step(unbroken, first := Optimiser(unbroken), 0)
    resumed.load_state_dict(unbroken.state_dict())
    (second := Optimiser(resumed)).restore({name: tensor.clone() for name, tensor in first.state().items()})
    step(unbroken, first, 1)
    step(resumed, second, 1)
    assert unbroken.fingerprint() == resumed.fingerprint() != desc3d.compose(spec).fingerprint()


def test_fine_tuning_on_unlabelled_scans_starts_from_the_shipped_weights(desc, tmp_path, room):
    for number, points in enumerate(room[:2]):
        write_ply(tmp_path / "scans" / f"{number}.ply", points)
    options = "--data", "scans", "--steps", 3, "--batch", 32, "--out", "tuned.safetensors"
    result = desc("compose", "default", "--train", "--fine-tune", *options)
    assert result.returncode == 0 and "Aligned 1 pairs" in result.stderr
    shipped, tuned = desc3d.compose("default"), desc3d.compose(tmp_path / "tuned.safetensors")
    assert (
        tuned.registration_fingerprint() == shipped.registration_fingerprint()
        and tuned.fingerprint() != shipped.fingerprint()
    )
    before, after = (desc3d.describe(room[0], 100, model).descriptors for model in (shipped, tuned))
    assert np.linalg.norm(before - after, axis=1).mean() < 0.2
    assert desc3d.register(*room[:2], tuned).success


def test_scans_that_do_not_overlap_get_no_poses(tmp_path, room):
    for number, points in enumerate((room[0], np.random.default_rng(0).normal(size=(3000, 3)))):
        write_ply(tmp_path / f"{number}.ply", points)
    assert not Paired(open_dataset(tmp_path), desc3d.compose("default"), progress_bar(False))[0].pairs


def test_another_solver_keeps_the_descriptors():
    assert desc3d.compose("default+ransac").checked().fingerprint() == desc3d.compose("default").fingerprint()
    assert desc3d.compose("equivariant+cascade").checked().fingerprint() == desc3d.compose("equivariant").fingerprint()


def test_halo_cells_find_the_nearest_point_as_a_tree_does():
    rng = np.random.default_rng(0)
    scan = Scan(np.vstack([rng.normal(size=(20_000, 3)) * [1, 1, 0.3], [[1e12, 0, -1e12]]]), 1.0, 0)
    surface, places = coarse_surface(scan), rng.normal(size=(2000, 3)) * [2, 2, 0.6]
    assert len(surface.halos.rows)
    for radius in 0.1, surface.radius:
        distances = KDTree(surface.points).query(places, distance_upper_bound=radius)[0]
        rows = np.array([nearest(surface, tuple(place), radius) for place in places])
        found = np.where(rows < 0, np.inf, np.linalg.norm(surface.points[rows] - places, axis=1))
        assert 0.2 < (rows < 0).mean() < 0.8 and found == pytest.approx(distances, rel=2e-4)


@pytest.mark.parametrize("spread", [(1, 1, 1), (1, 1, 0), (1, 1e-4, 0), (1, 0, 0), (0, 0, 0), (1, 0.5, -0.2)])
def test_poses_from_moments_are_the_best_rotations_even_for_planes_lines_and_mirror_images(spread):
    rng = np.random.default_rng(0)
    moments = np.array([make_pose(random_rotation(rng) * spread @ random_rotation(rng)) for _ in range(50)])
    rotations = poses_from_moments(moments)[:, :3, :3]
    assert np.allclose(rotations @ rotations.mT, np.eye(3), atol=1e-12) and np.allclose(np.linalg.det(rotations), 1)
    assert np.einsum("hij,hij->h", rotations, moments[:, :3, :3]) == pytest.approx(sum(spread), abs=1e-12)
