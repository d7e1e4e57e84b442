// Textures and surfaces as NVIDIA's runtime makes them, and as nvcc spells their instructions.
#include "check.cuh"
#include <cstdint>

constexpr int SIDE = 4, TEXELS = SIDE * SIDE;

// A block writes each face.
__global__ void paint(cudaSurfaceObject_t cubes) {
  int x = threadIdx.x, y = threadIdx.y, face = blockIdx.x;
  surfCubemapLayeredwrite(uchar2{uint8_t(face), uint8_t(SIDE * y + x)}, cubes, 2 * x, y, face);
}

__global__ void look(cudaTextureObject_t cubes, int *out) {
  float along = (threadIdx.x - 1.5f) / 2, down = (threadIdx.y - 1.5f) / 2;
  uchar2 texel = texCubemapLayered<uchar2>(cubes, along, -1, -down, 1);
  out[SIDE * threadIdx.y + threadIdx.x] = 100 * texel.x + texel.y;
}

static bool a_texture_reads_what_a_surface_wrote() {
  cudaResourceDesc resource = {cudaResourceTypeArray};
  cudaChannelFormatDesc format = cudaCreateChannelDesc<uchar2>();
  unsigned flags = cudaArrayCubemap | cudaArrayLayered | cudaArraySurfaceLoadStore;
  CUDA(cudaMalloc3DArray(&resource.res.array.array, &format, {SIDE, SIDE, 12}, flags));
  cudaTextureDesc sampling = {};
  cudaSurfaceObject_t surface;
  cudaTextureObject_t texture;
  CUDA(cudaCreateSurfaceObject(&surface, &resource));
  CUDA(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
  int *out = poisoned<int>(TEXELS);
  paint<<<12, dim3(SIDE, SIDE)>>>(surface);
  look<<<1, dim3(SIDE, SIDE)>>>(texture, out);
  CUDA(cudaDestroySurfaceObject(surface));
  CUDA(cudaDestroyTextureObject(texture));
  CUDA(cudaFreeArray(resource.res.array.array));
  return holds(out, TEXELS, [](int i) { return 900 + i; });
}

// Each thread has a texture of its own.
__global__ void blend(const cudaTextureObject_t *textures, float *out) {
  bool resident;
  float value = tex2DLod<float>(textures[threadIdx.x], 0.5f, 0.5f, 0.25f, &resident);
  out[threadIdx.x] = resident ? value : -1;
}

static bool handles_may_differ_between_threads() {
  cudaResourceDesc resource = {cudaResourceTypeMipmappedArray};
  cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
  CUDA(cudaMallocMipmappedArray(&resource.res.mipmap.mipmap, &format, {SIDE, SIDE, 0}, 3));
  for (int level = 0; level < 3; level++) {
    cudaArray_t array;
    std::vector<float> texels(TEXELS, 8.f * level);
    size_t rows = SIDE >> level, row = rows * sizeof(float);
    CUDA(cudaGetMipmappedArrayLevel(&array, resource.res.mipmap.mipmap, level));
    CUDA(cudaMemcpy2DToArray(array, 0, 0, texels.data(), row, row, rows, cudaMemcpyHostToDevice));
  }
  cudaTextureObject_t textures[4], *copies = poisoned<cudaTextureObject_t>(4);
  for (int i = 0; i < 4; i++) {
    cudaTextureDesc sampling = {};
    sampling.normalizedCoords = 1, sampling.mipmapFilterMode = cudaFilterModeLinear;
    sampling.mipmapLevelBias = i / 2.f, sampling.maxMipmapLevelClamp = 2;
    CUDA(cudaCreateTextureObject(&textures[i], &resource, &sampling, nullptr));
  }
  CUDA(cudaMemcpy(copies, textures, sizeof textures, cudaMemcpyHostToDevice));
  float *out = poisoned<float>(4);
  blend<<<1, 4>>>(copies, out);
  CUDA(cudaFreeMipmappedArray(resource.res.mipmap.mipmap));
  return holds(out, 4, [](int i) { return 2 + 4 * i; });
}

int main(int argc, char **argv) {
  return run_cases(argc, argv, {CASE(a_texture_reads_what_a_surface_wrote), CASE(handles_may_differ_between_threads)});
}
