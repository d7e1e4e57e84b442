// Trains a logistic regression with its samples split among GPUs, and checks it against the CPU.
// At each step every GPU finds the gradient over its own samples, and NCCL sums the gradients.
//
//   nvcc data_parallel.cu -o data_parallel -lnccl
//   telewarp run --gpus 4 -- ./data_parallel
//
// A process drives all the GPUs that it sees. For several processes, which must see equally many,
// give each a new file that they all can reach, its own number and their count:
//
//   ./data_parallel ID_FILE PROCESS PROCESSES
#include <nccl.h>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <random>
#include <thread>
#include <vector>

const int FEATURES = 32, SAMPLES = 2048, STEPS = 40, BLOCK = 64;
const float RATE = 4.0f, TOLERANCE = 1e-4f;

struct Sample {
  float features[FEATURES], label;
};

// How far the model's probability is above the sample's label.
__host__ __device__ float error_of(const Sample &sample, const float *weights) {
  float score = 0;
  for (int f = 0; f < FEATURES; f++) score += weights[f] * sample.features[f];
  return 1 / (1 + expf(-score)) - sample.label;
}

__global__ void forward(const Sample *samples, int count, const float *weights, float *errors) {
  int s = blockIdx.x * blockDim.x + threadIdx.x;
  if (s < count) errors[s] = error_of(samples[s], weights);
}

__global__ void backward(const Sample *samples, int count, const float *errors, float *gradient) {
  float sum = 0;
  for (int s = 0; s < count; s++) sum += errors[s] * samples[s].features[threadIdx.x];
  gradient[threadIdx.x] = sum;
}

__global__ void descend(float *weights, const float *gradient) {
  weights[threadIdx.x] -= RATE / SAMPLES * gradient[threadIdx.x];
}

[[noreturn]] void fail(const char *what, const char *why) {
  std::fprintf(stderr, "%s: %s\n", what, why);
  std::exit(1);
}

void check(cudaError_t error) {
  if (error != cudaSuccess) fail("CUDA failed", cudaGetErrorString(error));
}

void check(ncclResult_t error) {
  if (error != ncclSuccess) fail(ncclGetErrorString(error), ncclGetLastError(nullptr));
}

// The same samples in every process, labelled by the side of a plane that they are on.
std::vector<Sample> make_samples() {
  std::minstd_rand random;
  std::vector<Sample> samples(SAMPLES);
  for (Sample &sample : samples) {
    float side = 0;
    for (int f = 0; f < FEATURES; f++) {
      sample.features[f] = random() % 2001 / 1000.0f - 1;
      side += (f % 5 - 2) * sample.features[f];
    }
    sample.label = side > 0;
  }
  return samples;
}

std::vector<float> train_on_cpu(const std::vector<Sample> &samples) {
  std::vector<float> weights(FEATURES);
  for (int step = 0; step < STEPS; step++) {
    double gradient[FEATURES] = {};
    for (const Sample &sample : samples) {
      float error = error_of(sample, weights.data());
      for (int f = 0; f < FEATURES; f++) gradient[f] += error * sample.features[f];
    }
    for (int f = 0; f < FEATURES; f++) weights[f] -= RATE / SAMPLES * gradient[f];
  }
  return weights;
}

// Process 0 makes the id that the ranks meet by, and the others wait for it to appear in `file`.
ncclUniqueId share_id(const char *file, int process) {
  ncclUniqueId id;
  if (process == 0) {
    check(ncclGetUniqueId(&id));
    if (file && !std::ofstream(file, std::ios::binary).write(id.internal, sizeof id).flush())
      fail(file, "cannot be written");
    return id;
  }
  auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(10);
  while (!std::ifstream(file, std::ios::binary).read(id.internal, sizeof id)) {
    if (std::chrono::steady_clock::now() > deadline) fail(file, "process 0 did not write it");
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  return id;
}

// One GPU's copy of the model, and its part of the samples.
struct Replica {
  int device, rank, count;
  ncclComm_t comm;
  cudaStream_t stream;
  Sample *samples;
  float *weights, *errors, *gradient;
};

Replica make_replica(int device, int rank, int ranks, const std::vector<Sample> &samples) {
  int first = SAMPLES * rank / ranks;
  Replica r = {device, rank, SAMPLES * (rank + 1) / ranks - first};
  check(cudaSetDevice(device));
  check(cudaStreamCreate(&r.stream));
  check(cudaMalloc(&r.samples, r.count * sizeof(Sample)));
  check(cudaMalloc(&r.errors, r.count * sizeof(float)));
  check(cudaMalloc(&r.weights, FEATURES * sizeof(float)));
  check(cudaMalloc(&r.gradient, FEATURES * sizeof(float)));
  check(cudaMemcpy(r.samples, &samples[first], r.count * sizeof(Sample), cudaMemcpyHostToDevice));
  check(cudaMemset(r.weights, 0, FEATURES * sizeof(float)));
  return r;
}

// Only queues work: the streams keep it in order, and the host does not wait.
void train_step(const std::vector<Replica> &replicas) {
  for (const Replica &r : replicas) {
    check(cudaSetDevice(r.device));
    int blocks = (r.count + BLOCK - 1) / BLOCK;
    forward<<<blocks, BLOCK, 0, r.stream>>>(r.samples, r.count, r.weights, r.errors);
    backward<<<1, FEATURES, 0, r.stream>>>(r.samples, r.count, r.errors, r.gradient);
  }
  // A thread that drives several ranks must put their calls in a group.
  check(ncclGroupStart());
  for (const Replica &r : replicas)
    check(ncclAllReduce(r.gradient, r.gradient, FEATURES, ncclFloat, ncclSum, r.comm, r.stream));
  check(ncclGroupEnd());
  for (const Replica &r : replicas) {
    check(cudaSetDevice(r.device));
    descend<<<1, FEATURES, 0, r.stream>>>(r.weights, r.gradient);
  }
  check(cudaGetLastError());
}

// Prints how good the replica's model is, and returns whether it is the CPU's.
bool report(const Replica &r, const std::vector<Sample> &samples, const std::vector<float> &wanted) {
  float weights[FEATURES];
  check(cudaSetDevice(r.device));
  check(cudaMemcpy(weights, r.weights, sizeof weights, cudaMemcpyDeviceToHost));
  int right = 0, matching = 0;
  for (const Sample &sample : samples) right += std::fabs(error_of(sample, weights)) < 0.5f;
  for (int f = 0; f < FEATURES; f++) matching += std::fabs(weights[f] - wanted[f]) <= TOLERANCE;
  std::printf("rank %d: accuracy %.1f%%; %d of %d weights match the CPU\n", r.rank,
              100.0 * right / SAMPLES, matching, FEATURES);
  return matching == FEATURES;
}

int main(int argc, char **argv) {
  const char *id_file = argc == 4 ? argv[1] : nullptr;
  int process = id_file ? std::atoi(argv[2]) : 0, processes = id_file ? std::atoi(argv[3]) : 1;
  if ((argc != 1 && argc != 4) || process < 0 || process >= processes)
    fail("usage", "data_parallel [ID_FILE PROCESS PROCESSES]");

  int devices;
  check(cudaGetDeviceCount(&devices));
  int ranks = processes * devices;
  std::vector<Sample> samples = make_samples();
  std::vector<Replica> replicas;
  for (int device = 0; device < devices; device++)
    replicas.push_back(make_replica(device, process * devices + device, ranks, samples));

  ncclUniqueId id = share_id(id_file, process);
  check(ncclGroupStart());
  for (Replica &r : replicas) {
    check(cudaSetDevice(r.device));
    check(ncclCommInitRank(&r.comm, ranks, id, r.rank));
  }
  check(ncclGroupEnd());
  // Every rank has read the id by now, and a later run must not find it.
  if (id_file && process == 0) std::remove(id_file);

  for (int step = 0; step < STEPS; step++) train_step(replicas);

  std::vector<float> wanted = train_on_cpu(samples);
  bool all_match = true;
  for (const Replica &r : replicas) all_match &= report(r, samples, wanted);
  for (const Replica &r : replicas) check(ncclCommDestroy(r.comm));
  return !all_match;
}
