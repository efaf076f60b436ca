"""Cross-validate the lasso on the diabetes data of Efron, Hastie, Johnstone and Tibshirani (2004)."""

from sklearn.datasets import load_diabetes

import jaxpenreg as jpr

data = load_diabetes(scaled=False)
cv = jpr.cross_validate(data.data, data.target)

print(cv)
print(f"{'in order of entry':<18}{'lambda_min':>12}{'lambda_1se':>12}")
for column in cv.path.entry_order:
    print(f"{data.feature_names[column]:<18}{cv.fit_min.coef[column]:>12.4g}{cv.fit_1se.coef[column]:>12.4g}")
