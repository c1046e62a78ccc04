"""What one would write with Open3D: python benchmarks/open3d_script.py SOURCE TARGET VOXEL"""

import sys

import open3d

pipelines = open3d.pipelines.registration
open3d.utility.set_verbosity_level(open3d.utility.VerbosityLevel.Error)


def described(points, voxel):
    near = open3d.geometry.KDTreeSearchParamHybrid
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points)).voxel_down_sample(voxel)
    cloud.estimate_normals(near(2 * voxel, 30))
    return cloud, pipelines.compute_fpfh_feature(cloud, near(5 * voxel, 100))


def fast_global(clouds, features, voxel):
    option = pipelines.FastGlobalRegistrationOption(maximum_correspondence_distance=1.5 * voxel)
    return pipelines.registration_fgr_based_on_feature_matching(*clouds, *features, option)


def ransac(clouds, features, voxel):
    checks = [
        pipelines.CorrespondenceCheckerBasedOnEdgeLength(0.9),
        pipelines.CorrespondenceCheckerBasedOnDistance(1.5 * voxel),
    ]
    return pipelines.registration_ransac_based_on_feature_matching(
        *clouds,
        *features,
        True,
        1.5 * voxel,
        checkers=checks,
        criteria=pipelines.RANSACConvergenceCriteria(100_000, 0.999),
    )


def fpfh_ransac_icp(*scans, voxel):
    """With the settings of Open3D's tutorial on global registration, but ICP on the downsampled clouds."""
    clouds, features = zip(*(described(points, voxel) for points in scans), strict=True)
    rough = ransac(clouds, features, voxel)
    planes = pipelines.TransformationEstimationPointToPlane()
    return pipelines.registration_icp(*clouds, voxel, rough.transformation, planes).transformation


if __name__ == "__main__":
    print(
        fpfh_ransac_icp(*(open3d.io.read_point_cloud(path).points for path in sys.argv[1:3]), voxel=float(sys.argv[3]))
    )
