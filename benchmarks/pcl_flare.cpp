// Times PCL's FLARE for flare.py. Reads rows of float32 x, y, z, nx, ny, nz; the first COUNT are the keypoints.
#include <pcl/features/flare.h>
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
  for (int repeat = 0; repeat < 5; ++repeat) {
    const auto start = std::chrono::steady_clock::now();
    pcl::FLARELocalReferenceFrameEstimation<pcl::PointXYZ, pcl::Normal, pcl::ReferenceFrame> flare;
    flare.setSearchMethod(pcl::make_shared<pcl::search::KdTree<pcl::PointXYZ>>(false));
    flare.setInputCloud(keypoints);
    flare.setSearchSurface(points);
    flare.setInputNormals(normals);
    flare.setRadiusSearch(0.15);
    flare.setTangentRadius(0.3);
    pcl::PointCloud<pcl::ReferenceFrame> frames;
    flare.compute(frames);
    std::printf("%f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
}
