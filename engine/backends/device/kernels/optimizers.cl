KERNEL sgd(GLOBAL const float* dw, GLOBAL const float* rate, GLOBAL float* w,
           GLOBAL float* velocity, Index count, float momentum, float weight_decay) {
  FOR_EACH_ITEM (i, count) {
    velocity[i] = momentum * velocity[i] + (dw[i] + weight_decay * w[i]);
    w[i] -= rate[0] * velocity[i];
  }
}

// Each share is 1 - beta. Subtracting from 1 in float would lose three digits of 1 - 0.999.
KERNEL adam(GLOBAL const float* dw, GLOBAL const float* rate, GLOBAL const int* step,
            GLOBAL float* w, GLOBAL float* m, GLOBAL float* v, Index count, float beta1,
            float beta2, float m_share, float v_share, float epsilon, float weight_decay,
            float decoupled_decay) {
  const float m_correction = -expm1((float)step[0] * log1p(-m_share));
  const float v_correction = -expm1((float)step[0] * log1p(-v_share));
  FOR_EACH_ITEM (i, count) {
    const float g = dw[i] + weight_decay * w[i];
    m[i] = beta1 * m[i] + m_share * g;
    v[i] = beta2 * v[i] + v_share * (g * g);
    w[i] = w[i] * (1.0f - rate[0] * decoupled_decay) -
           rate[0] * (m[i] / m_correction) / (sqrt(v[i] / v_correction) + epsilon);
  }
}

KERNEL rmsprop(GLOBAL const float* dw, GLOBAL const float* rate, GLOBAL float* w, GLOBAL float* v,
               Index count, float alpha, float v_share, float epsilon, float weight_decay) {
  FOR_EACH_ITEM (i, count) {
    const float g = dw[i] + weight_decay * w[i];
    v[i] = alpha * v[i] + v_share * (g * g);
    w[i] -= rate[0] * g / (sqrt(v[i]) + epsilon);
  }
}
