# Binary, whole-number and skewed parents.
# ask: treated -> cost
sex := e_sex
grade := (e_grade > -1) + 1.0*(e_grade > 0) + (e_grade > 0.5) + (e_grade > 1.3)
income := exp(0.2*grade + 0.6*e_income)
treated := 1.0*(0.5*sex + 0.3*grade + e_treated > 0.8)
score := 2*treated*(1 + 0.5*sex) + sqrt(grade) + log(income)*(1 - 0.6*treated) + e_score
cost := exp(1 + 0.15*score - 0.4*treated + 0.1*grade + 0.4*e_cost)
e_sex ~ Bernoulli(0.5)
e_grade, e_income, e_treated, e_cost ~ Normal(0, 1)
e_score ~ Laplace(0, 0.7)
