#pragma once

struct Particle {
  float3 position;
  packed_float3 velocity;
  half charge;
  uchar alive;
};

struct Step {
  uint count;
  float2 scale;
  float seconds;
};
