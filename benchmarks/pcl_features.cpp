// Times PCL's FLARE and SHOT for against_pcl.py, five times each in turn.
// Reads rows of float32 x, y, z, nx, ny, nz; the first COUNT are the keypoints.
#include <pcl/features/flare.h>
#include <pcl/features/shot.h>
#include <pcl/search/kdtree.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

int main(int, char** argv) {
  const std::size_t count = std::atoi(argv[1]);
  auto points = pcl::make_shared<pcl::PointCloud<pcl::PointXYZ>>();
  auto keypoints = pcl::make_shared<pcl::PointCloud<pcl::PointXYZ>>();
  auto normals = pcl::make_shared<pcl::PointCloud<pcl::Normal>>();
  for (float row[6]; std::fread(row, sizeof row, 1, stdin);) {
    points->emplace_back(row[0], row[1], row[2]);
    normals->emplace_back(row[3], row[4], row[5]);
    if (keypoints->size() < count) keypoints->push_back(points->back());
  }
  const auto timed = [&](auto& estimation, auto result, double radius) {
    const auto start = std::chrono::steady_clock::now();
    estimation.setSearchMethod(pcl::make_shared<pcl::search::KdTree<pcl::PointXYZ>>(false));
    estimation.setInputCloud(keypoints);
    estimation.setSearchSurface(points);
    estimation.setInputNormals(normals);
    estimation.setRadiusSearch(radius);
    estimation.compute(result);
    std::printf("%f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  };
  for (int repeat = 0; repeat < 5; ++repeat) {
    pcl::FLARELocalReferenceFrameEstimation<pcl::PointXYZ, pcl::Normal, pcl::ReferenceFrame> flare;
    flare.setTangentRadius(0.3);
    timed(flare, pcl::PointCloud<pcl::ReferenceFrame>(), 0.15);
    pcl::SHOTEstimation<pcl::PointXYZ, pcl::Normal, pcl::SHOT352> shot;
    timed(shot, pcl::PointCloud<pcl::SHOT352>(), 0.3);
  }
}
