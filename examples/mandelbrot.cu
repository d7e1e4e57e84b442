// Draws the Mandelbrot set on the GPU, and checks every pixel against the CPU.
//
//   nvcc mandelbrot.cu -o mandelbrot
//   telewarp run -- ./mandelbrot
#include <cstdio>
#include <cstdlib>
#include <vector>

const int COLUMNS = 78, ROWS = 26, SAMPLES = 8; // each character is SAMPLES x SAMPLES pixels
const int WIDTH = COLUMNS * SAMPLES, HEIGHT = ROWS * SAMPLES, MAX_STEPS = 100;

// Fixed point, so that the GPU and the CPU must agree exactly.
__host__ __device__ int steps_to_escape(int column, int row) {
  const long long one = 1 << 24;
  long long cx = column * (3 * one / WIDTH) - 9 * one / 4, cy = (2 * row + 1 - HEIGHT) * (one / HEIGHT);
  long long x = 0, y = 0;
  int steps = 0;
  for (; steps < MAX_STEPS && x * x + y * y <= 4 * one * one; steps++) {
    long long next_x = (x * x - y * y) / one + cx;
    y = 2 * x * y / one + cy;
    x = next_x;
  }
  return steps;
}

__global__ void render(int *image) {
  int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
  if (column < WIDTH && row < HEIGHT) image[row * WIDTH + column] = steps_to_escape(column, row);
}

void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "CUDA failed: %s\n", cudaGetErrorString(error));
  std::exit(1);
}

void draw(const std::vector<int> &image) {
  for (int row = 0; row < ROWS; row++) {
    for (int column = 0; column < COLUMNS; column++) {
      int sum = 0;
      for (int i = 0; i < SAMPLES * SAMPLES; i++)
        sum += image[(row * SAMPLES + i / SAMPLES) * WIDTH + column * SAMPLES + i % SAMPLES];
      std::putchar(" .:-=+*#%@"[sum * 9 / (SAMPLES * SAMPLES * MAX_STEPS)]);
    }
    std::putchar('\n');
  }
}

int main() {
  cudaDeviceProp device;
  check(cudaGetDeviceProperties(&device, 0));

  std::vector<int> image(WIDTH * HEIGHT);
  int *pixels;
  check(cudaMalloc(&pixels, image.size() * sizeof(int)));
  render<<<dim3((WIDTH + 15) / 16, (HEIGHT + 15) / 16), dim3(16, 16)>>>(pixels);
  check(cudaGetLastError());
  check(cudaMemcpy(image.data(), pixels, image.size() * sizeof(int), cudaMemcpyDeviceToHost));
  check(cudaFree(pixels));
  draw(image);

  int right = 0;
  for (int i = 0; i < WIDTH * HEIGHT; i++) right += image[i] == steps_to_escape(i % WIDTH, i / WIDTH);
  std::printf("%s: %d of %d pixels match the CPU\n", device.name, right, WIDTH * HEIGHT);
  return right != WIDTH * HEIGHT;
}
