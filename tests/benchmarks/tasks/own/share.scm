# A proportion, with a curved cause.
# ask: T -> Y
C := e_C
T := sin(C) + e_T
Y := sigmoid(1.5*tanh(T) - 0.6*C + 0.3*T*C + 0.8*e_Y)
e_C, e_T, e_Y ~ Normal(0, 1)
