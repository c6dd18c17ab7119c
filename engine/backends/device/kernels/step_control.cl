KERNEL increment(GLOBAL int* count) {
  FOR_EACH_ITEM (i, 1) {
    count[i] += 1;
  }
}

KERNEL learning_rate(GLOBAL const int* step, GLOBAL float* rate, float base, int warmup_steps,
                     int decay_steps, float decay, int cosine_steps, float final_share) {
  FOR_EACH_ITEM (i, 1) {
    const int done = step[i] - 1;
    const int decays = decay_steps > 0 ? done / decay_steps : 0;
    float share = pow(decay, (float)decays);
    if (step[i] < warmup_steps) share *= (float)step[i] / (float)warmup_steps;
    if (cosine_steps > 0 && done > warmup_steps) {
      const float progress = fmin((float)(done - warmup_steps) / (float)cosine_steps, 1.0f);
      share *= final_share + (1.0f - final_share) * 0.5f * (1.0f + cospi(progress));
    }
    rate[i] = base * share;
  }
}

// `scale` may be null.
KERNEL gradient_gain(GLOBAL const float* squares, GLOBAL const float* scale, GLOBAL float* gain,
                     float max_norm) {
  FOR_EACH_ITEM (i, 1) {
    const float unscale = scale ? 1.0f / scale[i] : 1.0f;
    const float share = max_norm / (sqrt(squares[i]) * unscale + 1e-6f);
    const float clipped = max_norm == 0.0f || share > 1.0f ? unscale : unscale * share;
    gain[i] = scale && !isfinite(squares[i]) ? 0.0f : clipped;
  }
}

KERNEL loss_scale(GLOBAL const float* squares, GLOBAL float* scale, GLOBAL int* streak,
                  GLOBAL int* step, int interval) {
  FOR_EACH_ITEM (i, 1) {
    const int good = isfinite(squares[i]) ? 1 : 0;
    const int grows = good && streak[i] + 1 >= interval;
    scale[i] = fmin(fmax(scale[i] * (grows ? 2.0f : good ? 1.0f : 0.5f), 0x1p-14f), 0x1p24f);
    streak[i] = good && !grows ? streak[i] + 1 : 0;
    step[i] -= 1 - good;
  }
}
