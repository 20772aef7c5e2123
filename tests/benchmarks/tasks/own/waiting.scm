# Skewed noise with a sharp edge.
# ask: load -> wait
staff := 3 + e_staff
load := 1 + 0.4*staff + e_load
queue := 2*load/staff + e_queue
wait := 0.5*queue + sqrt(load)*e_wait
e_staff ~ Uniform(0, 4)
e_load ~ Gamma(3, 0.7)
e_queue ~ Exponential(2)
e_wait ~ Gamma(2, 0.5)
